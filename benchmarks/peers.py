"""Other libraries as an expert would run them: on logs where those help, standardised, and fields as components.

A learner takes prepared inputs (n, d) and targets (n, k), and returns its predictor. Each imports its own library, so
that a benchmark needs only the peers that it runs.
"""

from functools import partial

import numpy as np
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

from mlsurrogate.core import natural_scale
from mlsurrogate.core.maps import Direct, Log

FIELD = 20  # more outputs than this are one field
COMPONENTS = 12
TUNING_ROWS = 500  # on which a kernel is tuned, since each trial costs their cube
KERNEL_ROWS = 5000
PERCEPTRON = {"hidden_layer_sizes": (32, 32), "activation": "tanh", "solver": "lbfgs", "random_state": 0}
PERCEPTRON |= {"tol": 1e-12, "max_iter": 3000, "max_fun": 100_000}


def perceptron(x, t):
    return MLPRegressor(**PERCEPTRON).fit(x, t.squeeze()).predict


def gaussian_process(x, t):
    """A length for each input, a noise level, and the likelier of a smooth and a rougher kernel."""
    lengths, noise = np.full(x.shape[1], x.shape[1] ** 0.5), kernels.WhiteKernel(1e-3, (1e-10, 1))
    shapes = [kernels.RBF(lengths), kernels.Matern(lengths, nu=2.5)]
    trials = [GaussianProcessRegressor(kernels.ConstantKernel(1, (1e-3, 1e6)) * shape + noise) for shape in shapes]
    tuned = max(trials, key=lambda gp: gp.fit(x[:TUNING_ROWS], t[:TUNING_ROWS]).log_marginal_likelihood())
    jitter = 1e-13 * tuned.kernel_.k1.k1.constant_value  # above the rounding of the kernel matrix
    final = GaussianProcessRegressor(tuned.kernel_, alpha=jitter, optimizer=None)
    return final.fit(x[:KERNEL_ROWS], t[:KERNEL_ROWS]).predict


def kriging(x, t):
    from smt.surrogate_models import KRG

    def trained(rows, **options):
        model = KRG(print_global=False, **options)
        model.set_training_values(x[:rows], t[:rows])
        model.train()
        return model

    model = trained(TUNING_ROWS, theta0=[0.01] * x.shape[1], hyper_opt="Cobyla", n_start=2)
    if len(x) > TUNING_ROWS:
        model = trained(KERNEL_ROWS, theta0=model.optimal_theta, hyper_opt="NoOp")
    return model.predict_values


def libkriging(kernel, x, t):
    """The likeliest of three starts. It interpolates, unless the kernel matrix is then singular."""
    from pylibkriging import Kriging

    trained = partial(Kriging, t[:, 0].copy(), np.asfortranarray(x), kernel, optim="BFGS3")
    try:
        model = trained()
    except RuntimeError:
        model = trained(noise="nugget")
    return lambda new: model.predict(np.asfortranarray(new), False, False, False)[0]


def sparse_chaos(x, t):
    """Legendre terms, chosen by least-angle regression and corrected leave-one-out from a hyperbolic set."""
    import openturns as ot

    ot.Log.Show(ot.Log.NONE)
    inputs = x.shape[1]
    terms = ot.OrthogonalProductPolynomialFactory(
        [ot.LegendreFactory()] * inputs, ot.HyperbolicAnisotropicEnumerateFunction(inputs, 0.75)
    )
    candidates = ot.FixedStrategy(terms, min(max(2 * len(x), 100), 600, 25**inputs))
    chooser = ot.LeastSquaresStrategy(ot.LeastSquaresMetaModelSelectionFactory(ot.LARS(), ot.CorrectedLeaveOneOut()))

    def predict(new):
        # The terms' box must hold every row at which they are evaluated, so the fit waits for those.
        rows = np.vstack([x, new])
        box = ot.JointDistribution([ot.Uniform(column.min(), column.max()) for column in rows.T])
        algorithm = ot.FunctionalChaosAlgorithm(x, t, box, candidates, chooser)
        algorithm.run()
        return np.array(algorithm.getResult().getMetaModel()(new))

    return predict


def torch_levenberg(x, t, steps=300):
    """16-16 tanh in float64, with the weights of the step that did best on 15% of the rows."""
    import torch
    import torch_levenberg_marquardt as tlm

    torch.manual_seed(0)
    layers = [torch.nn.Linear(*shape, dtype=torch.float64) for shape in ((x.shape[1], 16), (16, 16), (16, 1))]
    network = torch.nn.Sequential(layers[0], torch.nn.Tanh(), layers[1], torch.nn.Tanh(), layers[2])
    module = tlm.training.LevenbergMarquardtModule(network, tlm.loss.MSELoss(), solve_method="solve")
    x, t, held, visited = torch.tensor(x), torch.tensor(t), max(1, round(0.15 * len(x))), []
    for _ in range(steps):
        module.training_step(x[held:], t[held:])
        loss = torch.nn.functional.mse_loss(network(x[:held]), t[:held]).nan_to_num(np.inf).item()
        visited.append((loss, {name: value.clone() for name, value in network.state_dict().items()}))
    network.load_state_dict(min(visited, key=lambda step: step[0])[1])
    return lambda x: network(torch.tensor(x)).detach().numpy()


LEARNERS = {
    "mlp": perceptron,
    "gp": gaussian_process,
    "kriging": kriging,
    "libkriging-gauss": partial(libkriging, "gauss"),
    "libkriging-matern": partial(libkriging, "matern5_2"),
    "chaos": sparse_chaos,
    "torch-lm": torch_levenberg,
}
CLASSIFIERS = {
    "mlp": lambda x, one_hot: MLPClassifier(**PERCEPTRON).fit(x, one_hot.argmax(axis=1)).predict_proba,
    "gp": gaussian_process,  # least squares on the one-hot rows
}


def output_scales(y):
    """The scale on which each output's error is judged; a field has one for all."""
    return [natural_scale(y.ravel())] * y.shape[1] if y.shape[1] > FIELD else [natural_scale(p) for p in y.T]


def through(functions, table):
    return np.column_stack([function(column) for function, column in zip(functions, table.T)])


def predictions(name, problem, all_logs):
    """Train a peer and predict the test rows. It takes logs of wide-ranging columns, or of all positive ones."""
    order = np.random.default_rng(0).permutation(len(problem["x_train"]))
    x, y, new = problem["x_train"][order], problem["y_train"][order], problem["x_test"]
    low = np.minimum(x.min(axis=0), new.min(axis=0))
    skewed = (x.max(axis=0) > 8 * low) & (np.median(x, axis=0) < 0.4 * x.max(axis=0))
    logs = [(Log() if logged else Direct()).forward for logged in (low > 0) & (skewed | all_logs)]
    varies, inputs = np.ptp(x, axis=0) > 0, StandardScaler().fit(through(logs, x))
    x, new = (inputs.transform(through(logs, rows))[:, varies] for rows in (x, new))
    if problem["task"] == "classification":
        classes = np.unique(y)
        return classes[CLASSIFIERS[name](x, (y[:, None] == classes) * 1.0)(new).argmax(axis=1)]

    maps = [Log() if all_logs and p.min() > 0 else scale for p, scale in zip(y.T, output_scales(y))]
    t = through([m.forward for m in maps], y)
    outputs = PCA(COMPONENTS, whiten=True, svd_solver="full") if y.shape[1] > FIELD else StandardScaler()
    predictors = map(partial(LEARNERS[name], x), outputs.fit_transform(t).T[:, :, None])
    predicted = np.column_stack([predict(new).ravel() for predict in predictors])
    return through([m.inverse for m in maps], outputs.inverse_transform(predicted))
