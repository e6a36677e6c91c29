"""`cktune devices`."""

from cktune.cli.console import output


def devices() -> None:
    """Show the devices of this machine, and why any cannot be used."""
    from rich.table import Table

    from cktune.api.devices import survey
    from cktune.devices.targets import PRECOMPILED

    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column()
    # A long path is broken over lines rather than cut short.
    table.add_column(overflow="fold")
    for name, found in survey():
        if isinstance(found, str):
            text = f"not usable. {found}"
        elif found.identity.emulated:
            text = (
                f"emulates {found.target.arch}; use cpu:ARCH for another of {', '.join(PRECOMPILED)}, sm_90"
            )
        else:
            identity, target = found.identity, found.target
            text = (
                f"{identity.name}, {identity.arch}, {identity.compute_units} CUs, PCI {identity.pci_id}\n"
                f"wave{target.wave_size}, {target.cache_bytes >> 20} MiB last-level cache, "
                f"{found.free_bytes / 2**30:.1f} GiB free{', busy' if found.busy else ''}\n"
                f"{found.driver}, {found.runtime}"
            )
            text += f"\n{found.library}" if found.library else ""
            text += (
                "\none partition of a card whose cache and memory are shared" if found.is_partition else ""
            )
        table.add_row(name, text)
    output().print(table)
