from oodarena.data.catalogue import cache_path as cached_file
