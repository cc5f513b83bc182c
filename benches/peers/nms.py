"""torchvision's `nms` on ten boxes, in PyTorch.

`nms.py package` imports torchvision, and `nms.py LIBRARY` loads only its library. After one call it
prints its peak memory in bytes. Then, for each count that it reads, it prints the seconds of so many calls.
"""

import sys
import time
from pathlib import Path

import torch

if sys.argv[1] == "package":
    from torchvision.ops import nms
else:
    torch.ops.load_library(sys.argv[1])
    nms = torch.ops.torchvision.nms.default

boxes = torch.tensor(
    [[at, at, at + 10, at + 10] for at in range(10)], dtype=torch.float32
)
scores = torch.tensor([at * 7 % 10 for at in range(10)], dtype=torch.float32)
if nms(boxes, scores, 0.5).tolist() != [7, 4, 1, 9]:
    sys.exit("the result is wrong")
status = Path("/proc/self/status").read_text()
print(int(status.split("VmHWM:")[1].split()[0]) * 1024, flush=True)

for count in sys.stdin:
    calls = range(int(count))
    start = time.perf_counter()
    for _ in calls:
        nms(boxes, scores, 0.5)
    print(time.perf_counter() - start, flush=True)
