"""The page's terms. Each is defined under every table that uses it."""

REMARKS = {"=": "tied", "?": "noisy", "b": "baseline", "~": "not raced", "!": "disturbed"}
"""The word for each of the terminal's marks."""

TERMS = {
    "µs": "The median time of a launch.",
    "±": "The longer arm of that time's 95% interval.",
    "gain": "The baseline's time over this one. "
    "A provider with no row marked as baseline is held against the fastest kernel that users run untuned.",
    "of copy": "GB/s as a share of what a plain memory copy reached on this device. "
    "A warm cache, or an operator that mostly reads, can pass 100%.",
    "of peak": "TFLOP/s as a share of the device's nominal matrix rate.",
    "reg": "Registers of each thread.",
    "LDS": "Bytes of shared memory for each block.",
    "spill": "Bytes that each thread spills to memory.",
    "occ": "Occupancy: resident waves, as a share of the most that the chip holds.",
    "tied": "Measured well, and its interval still overlaps the winner's.",
    "noisy": "Too noisy to judge against the winner. On the winner, its own time is not known to 5%.",
    "baseline": "The untuned config, which gains are measured against.",
    "not raced": "Timed only by a few screening samples, not again in the race of the finalists.",
    "disturbed": "Timed on a busy or drifting device. Run again to measure it anew.",
    "edge": "Wrong on edge inputs only, so it is timed but not ranked.",
}
