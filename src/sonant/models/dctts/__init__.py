"""DC-TTS, the teacher whose attention aligns the corpus of a voice. It can speak too."""
