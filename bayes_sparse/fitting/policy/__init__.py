"""Every choice between engines, as pure functions of predicted costs and of findings so far."""
