"""Looking inside a model as it reads answers. Training and evaluation both build on this."""
