"""The non-autoregressive network of the voices that `sonant train-voice` makes."""
