"""Says what tells the page's sections apart, and the figures within each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cktune.core.records import DeviceId, Study
from cktune.reporting import labels
from cktune.reporting.group import RankingGroup, section_of


@dataclass(frozen=True)
class Section:
    """All sizes of one operator, on one device and timed in one way."""

    groups: Sequence[RankingGroup]
    place: dict[str, str]
    """The operator, and those of `device`, `timer` and `cache` that differ among the page's sections."""

    @property
    def operator(self) -> str:
        return self.place["operator"]

    @property
    def device(self) -> DeviceId:
        return self.groups[0].device

    @property
    def distinction(self) -> str:
        """Returns the few words that tell this section from the operator's others."""
        words = {"device": "{}", "timer": "{} timer", "cache": "{} cache"}
        return ", ".join(words[part].format(value) for part, value in self.place.items() if part in words)

    @cached_property
    def studies(self) -> list[Study]:
        return [study for group in self.groups for study in group.studies]

    @cached_property
    def setting(self) -> str:
        return setting_of(self.device, self.studies)

    def software(self, study: Study) -> str:
        """Returns the study's driver, runtime and compiler, but only those that differ in this section."""
        parts = self._differing[study.provider]
        return ", ".join(f"{part} {getattr(study.build, part) or 'unknown'}" for part in parts)

    def software_of(self, group: RankingGroup) -> str:
        """Returns `software` for a whole size. If its providers differ in that, it names each."""
        each = {study.provider: text for study in group.studies if (text := self.software(study))}
        if len(each) == len(group.studies) and len(set(each.values())) == 1:
            return each[group.study.provider]
        return "; ".join(f"{provider}: {text}" for provider, text in each.items())

    @cached_property
    def _differing(self) -> dict[str, list[str]]:
        by_provider: dict[str, list[Study]] = defaultdict(list)
        for study in self.studies:
            by_provider[study.provider].append(study)
        # Each provider has a compiler of its own, but they all run on the same driver.
        shared = ["driver"] if _differs("driver", self.studies) else []
        return {
            provider: shared + [part for part in ("runtime", "compiler") if _differs(part, studies)]
            for provider, studies in by_provider.items()
        }


def describe_sections(sections: Sequence[Sequence[RankingGroup]]) -> list[Section]:
    parts = ("operator", "device", "cache", "timer")
    places = [dict(zip(parts, section_of(groups[0]), strict=True)) for groups in sections]
    differing = [part for part in ("device", "timer", "cache") if len({place[part] for place in places}) > 1]
    return [
        Section(groups, {part: place[part] for part in ("operator", *differing)})
        for groups, place in zip(sections, places, strict=True)
    ]


def setting_of(device: DeviceId, studies: Sequence[Study]) -> str:
    """Returns the device, the timing and the drivers of studies that were timed alike."""
    parts = [labels.device_label(device), *(labels.timing_label(study.timing) for study in studies[:1])]
    if drivers := sorted({study.build.driver for study in studies if study.build.driver}):
        parts.append(f"driver{'s' if len(drivers) > 1 else ''} {' and '.join(drivers)}")
    return " · ".join(parts)


def _differs(part: str, studies: Sequence[Study]) -> bool:
    return len({getattr(study.build, part) for study in studies}) > 1
