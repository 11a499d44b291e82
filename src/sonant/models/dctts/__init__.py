"""DC-TTS, the network of the voices that `sonant train-voice` makes."""
