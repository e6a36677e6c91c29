"""Reads from the amdgpu kernel driver the facts about a card that the HIP runtime does not report."""

import itertools
import platform
from pathlib import Path

SYSFS = Path("/sys")
KFD = Path("/dev/kfd")
UNKNOWN_PCI_ID = "1002:0000"
_ALWAYS_BUSY = 100

# A virtual function has a device id of its own, but is the same chip.
_PHYSICAL_FUNCTION = {
    0x7410: 0x740F,  # MI210
    0x74B5: 0x74A1,  # MI300X
    0x74B6: 0x74A2,  # MI308X
    0x74B9: 0x74A5,  # MI325X
    0x74BD: 0x74A9,  # MI300X HF
    0x75B0: 0x75A0,  # MI350X
    0x75B3: 0x75A3,  # MI355X
    0x7461: 0x7460,  # Radeon PRO V710
}


def pci_id(domain: int, bus: int, device: int) -> str:
    """Returns `vendor:device` of the card at a PCI address, from the KFD topology that HIP also reads."""
    for number in itertools.count():
        node = SYSFS / f"devices/virtual/kfd/kfd/topology/nodes/{number}"
        if _read(node / "gpu_id") is None and not node.exists():
            break
        words = (_read(node / "properties") or "").split()
        facts = dict(zip(words[::2], map(int, words[1::2]), strict=False))
        place = (facts.get("domain", 0), facts.get("location_id", 0) >> 3)
        if facts.get("simd_count") and place == (domain, bus << 5 | device):
            chip = _PHYSICAL_FUNCTION.get(facts["device_id"], facts["device_id"])
            return f"{facts['vendor_id']:04x}:{chip:04x}"
    return UNKNOWN_PCI_ID


def driver_version() -> str:
    """Returns the amdgpu version, or else the kernel's: only the out-of-tree module has its own."""
    return f"amdgpu {_read(SYSFS / 'module/amdgpu/version') or platform.release()}"


def card_address(bus_id: str) -> str:
    """Returns the PCI address of the card. The runtime gives a partition a function that does not exist."""
    return bus_id if _pci_folder(bus_id).exists() else f"{bus_id.rpartition('.')[0]}.0"


def partition_modes(bus_id: str) -> list[str]:
    """Returns the compute and memory modes, such as CPX and NPS4, or nothing for a card that has none."""
    modes = (_read(_pci_folder(bus_id) / f"current_{kind}_partition") for kind in ("compute", "memory"))
    return [mode for mode in modes if mode and mode != "UNKNOWN"]


def is_partitioned(modes: list[str]) -> bool:
    return any(mode.endswith("PX") and mode != "SPX" for mode in modes)


def utilisation(bus_id: str, *, is_rdna: bool) -> int:
    """Returns how busy the card is, in percent, or 0 if that cannot be read."""
    busy = int(_read(_pci_folder(bus_id) / "gpu_busy_percent") or 0)
    # A Radeon can read 100 for as long as an idle HIP process lives. Its memory's load is reliable.
    if is_rdna and busy == _ALWAYS_BUSY:
        return int(_read(_pci_folder(bus_id) / "mem_busy_percent") or 0)
    return busy


def _pci_folder(bus_id: str) -> Path:
    return SYSFS / "bus/pci/devices" / bus_id


def _read(path: Path) -> str | None:
    # Containers hide the cards that are not theirs, and virtual functions lack some files.
    try:
        return path.read_text().strip()
    except OSError:
        return None
