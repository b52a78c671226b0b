"""How the next launches run. Tests change these with `monkeypatch`."""

order = 0  # of blocks, warps and lanes: 0 ascending, 1 descending, any other seeds a shuffle
race_check = False
fused = False  # contract a * b + c into one rounding, as NVRTC does, if this processor can
poison = 0xFF  # fresh memory: 0xFF reads as NaN or -1, and 0x7F as a huge number
guard_front = False  # put arrays against the guard page before them, not the one after
only_last_block = False  # makes launches on gigabytes quick
device_bytes = 8 << 30
