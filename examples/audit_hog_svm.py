"""Audit a scikit-learn pipeline: HOG features and an SVM, on the bundled digits.

python examples/audit_hog_svm.py [OUT]
"""

import sys

from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import spillover as sp
from spillover.data.digits import load_digits_split

out = sys.argv[1] if len(sys.argv) > 1 else "runs/audit-hog-svm"
train, test = load_digits_split()
pipeline = make_pipeline(sp.HOG(cell=8, block=2), SVC()).fit(train.read(), train.labels)

results = sp.audit(
    {"HOG + SVM": pipeline},
    test,
    out,
    train=train,
    # These keep the example short and offline. The defaults fine-tune a ResNet-18.
    surrogates=["small-cnn:epochs=4,noise=0.25"],
    eps=["8/255"],
    defences=["jpeg", "blur"],
    queries=50,
    limit=50,
)
print(results.exposure[["attacker", "success_rate"]].to_string(index=False))
print(f"Report: {out}/report.html")
