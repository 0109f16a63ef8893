"""What the upper layers add to studies, results and reports. Each is imported on first use."""

from spillover.support.registry import (
    ATTACHMENTS,
    ATTRIBUTES,
    EXTRAS,
    LEADING_TABLES,
    PRESETS,
    REFERENCES,
    REPORTS,
    SECTIONS,
    SUMMARIES,
)

PRESETS.add("papers", "papers.presets:FOLDER")

ATTACHMENTS.add("sweeps", "papers.feature_transformation.record:SWEEPS")
ATTACHMENTS.add("published", "papers.published.record:FIGURES")
ATTACHMENTS.add("audit", "auditing.record:AUDIT")

EXTRAS.add("measures", "study.measuring:Measuring")
EXTRAS.add("replies", "study.replies:Replies")
EXTRAS.add("sweep", "papers.feature_transformation.sweep:Sweep")

SUMMARIES.add("published", "papers.published.analysis:beside_ours")
SUMMARIES.add("sweep", "papers.feature_transformation.analysis:accuracies")
SUMMARIES.add("exposure", "auditing.exposure:by_attacker")
SUMMARIES.add("baseline", "auditing.baseline:against_baseline")
SUMMARIES.add("mitigations", "auditing.exposure:mitigations")

ATTRIBUTES.add("verdict", "auditing.verdict:judge")
ATTRIBUTES.add("_paper", "report.paper:Paper")
ATTRIBUTES.add("_notebook_view", "report.formats.html:notebook_view")

REPORTS.add("audit", "auditing.report:ReportedAudit")
REPORTS.add("sweep", "papers.feature_transformation.section:ReportedSweep")

SECTIONS.add("exposure", "auditing.sections:exposure")
SECTIONS.add("baseline", "auditing.sections:baseline")
SECTIONS.add("mitigations", "auditing.sections:mitigations")
SECTIONS.add("threat model", "report.sections.threat_model:section")
SECTIONS.add("published", "papers.published.section:section")
SECTIONS.add("sweep", "papers.feature_transformation.section:section")
SECTIONS.add("held out", "report.sections.held_out:section")
SECTIONS.add("transfer", "report.sections.transfer:section")
SECTIONS.add("each attack", "auditing.sections:each_attack")
SECTIONS.add("controls", "report.sections.controls:section")
SECTIONS.add("cost", "report.sections.cost:section")
SECTIONS.add("defences", "report.sections.defences:section")
SECTIONS.add("pipelines", "papers.hog.sections:pipelines")
SECTIONS.add("grid search", "papers.hog.sections:grid_search")
SECTIONS.add("classes", "report.sections.classes:section")
SECTIONS.add("gallery", "report.sections.gallery:section")
SECTIONS.add("distances", "report.sections.distances:section")

REFERENCES.add("paper", "papers.published.section:points_of")

LEADING_TABLES.add("exposure", "auditing.sections:leading_tables")
LEADING_TABLES.add("transfer", "report.sections.transfer:transfer_tables")
LEADING_TABLES.add("held out", "report.sections.held_out:tables")
LEADING_TABLES.add("defences", "report.sections.defences:leading_tables")
LEADING_TABLES.add("sweep", "papers.feature_transformation.section:tables")
LEADING_TABLES.add("published", "papers.published.section:tables")
