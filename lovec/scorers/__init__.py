"""Ways to give a sentence a confidence."""
