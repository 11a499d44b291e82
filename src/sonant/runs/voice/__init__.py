"""The stages of `train_voice`: reading the corpus, the teacher, and the student."""
