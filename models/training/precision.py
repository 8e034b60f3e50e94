"""Mixed precision, where the hardware has it."""

import torch


def mixed_precision(device: str) -> torch.autocast:
    """A CPU without bfloat16 instructions would emulate them, several times more slowly."""
    known = torch.cpu.get_capabilities()
    native = any(known.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return torch.autocast(device, enabled=device != "cpu" or native)
