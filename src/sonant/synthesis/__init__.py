"""Text to speech. `Voice` takes texts, and `Synthesizer` turns their sentences into audio."""
