from sklearn.datasets import load_svmlight_file

import bayes_sparse as bs


def test_heart_passes_by_default_and_not_by_gamp(data_folder):
    X, y = load_svmlight_file(str(data_folder / "small/heart_scale"))
    call = (bs.models.spike_slab_probit, X, y > 0)
    settings = {"sparsity": 0.3, "intercept_scale": 2.0}
    report = bs.validate(*call, **settings)
    assert report.verdict == "pass", report
    assert bs.validate(*call, method="gamp", reference=report.mcmc, **settings).verdict == "fail"
