"""Taking back an earlier pass when an audit starts again, since its target may have changed."""

from spillover.analysis.results import Results
from spillover.auditing.record import Gap, audit_of
from spillover.report.export import save_run_outputs
from spillover.study.store.folder import RunFolder
from spillover.study.store.lock import locked
from spillover.support.errors import InputError

_UNFINISHED = Gap(
    cause="A later audit into this folder did not finish, and its target may have changed.",
    remedy="Run the audit again: it does only what is missing.",
)


def withdraw_pass(folder: RunFolder) -> None:
    """The results stay, and the audit that finishes gives its own verdict."""
    with locked(folder):
        try:
            results = Results.open(folder.path)
            if not (audit := audit_of(results.manifest)) or results.verdict.gate != "pass":
                return
        except InputError:
            # An unfinished run has no verdict.
            return
        folder.write_manifest(results.manifest.but(audit=audit.but(gaps=[_UNFINISHED])))
        save_run_outputs(Results.open(folder.path))
