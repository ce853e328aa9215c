"""The checks for hidden gradients, and the ways round them."""
