"""wav2vec2"""
