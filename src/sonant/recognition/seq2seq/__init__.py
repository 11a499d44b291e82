"""The transcriber of an encoder-decoder, such as Whisper. `transcriber.py` orders its stages."""
