import os

import torch

if not torch.cuda.is_available():  # Triton reads this when it is imported, which timm does.
    os.environ["TRITON_INTERPRET"] = "1"
