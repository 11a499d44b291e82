"""Times torchaudio's RNN-T loss and gradient for transducer.py, in a Python that has torchaudio.

It loads the arrays of the .npz file that it is given, and for each line of input prints the seconds
of one call. At the end it writes the loss and the gradient to that file.
"""

import sys
import time

import numpy as np
import torch
import torchaudio

logits, lengths, labels, label_lengths = map(torch.from_numpy, np.load(sys.argv[1]).values())
logits.requires_grad_()
for _ in sys.stdin:
    start = time.perf_counter()
    loss = torchaudio.functional.rnnt_loss(
        logits, labels, lengths, label_lengths, blank=0, reduction="sum"
    )
    [gradient] = torch.autograd.grad(loss, logits)
    print(time.perf_counter() - start, flush=True)
np.savez(sys.argv[1], loss.item(), gradient.numpy())
