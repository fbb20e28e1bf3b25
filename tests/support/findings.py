"""Runs `aliquot doctor`, and reads its report."""

import re
from dataclasses import dataclass

from .command import run

LINE = re.compile(r"(ok     |warning|failed )  ([^:]+): (.+)\n(?: {9}(.+)\n)?")


@dataclass
class Finding:
    verdict: str
    subject: str
    text: str
    advice: str | None


class Report:
    """Whatever the report says, it must be well formed, give advice, and agree with the exit status."""

    def __init__(self, *command, **options):
        ended = run(*command, **options)
        self.output = ended.stdout
        assert (LINE.sub("", ended.stdout), ended.stderr) == ("", ""), ended
        self.findings = [Finding(m[1].strip(), *m.groups()[1:]) for m in LINE.finditer(ended.stdout)]
        assert all((each.verdict == "ok") == (each.advice is None) for each in self.findings), ended.stdout
        assert ended.returncode == (1 if self.subjects("failed") else 0), ended

    def subjects(self, verdict):
        return [each.subject for each in self.findings if each.verdict == verdict]

    def says(self, verdict, subject):
        found = [each.text for each in self.findings if (each.verdict, each.subject) == (verdict, subject)]
        assert found, f"no line has '{verdict} {subject}' in:\n{self.output}"
        return "\n".join(found)

    def percent(self, gpu=0):
        """What a busy job got under the ceiling."""
        return float(re.search(r"gets ([\d.]+)%", self.says("ok", f"GPU {gpu} ceiling"))[1])
