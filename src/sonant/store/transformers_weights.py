from sonant.models.wav2vec2.hub import Wav2Vec2Hub

their_weights = Wav2Vec2Hub().their_tensors
