"""What every layer needs: errors, atomic files, hardware, progress and versions."""
