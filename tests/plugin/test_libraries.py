"""Libraries built on JAX work unchanged."""

import jax
import jax.numpy as jnp
import numpy as np
from against_xla import check_against_xla


def test_flax_and_optax_train_a_classifier():
    import flax.linen as nn
    import optax

    model = nn.Sequential([nn.Dense(16), nn.LayerNorm(), nn.gelu, nn.Dense(2)])
    optimiser = optax.adamw(0.02)

    def train(x, labels):
        def loss_of(weights):
            logits = model.apply(weights, x)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        def step(carry, _):
            weights, state = carry
            loss, gradient = jax.value_and_grad(loss_of)(weights)
            updates, state = optimiser.update(gradient, state, weights)
            return (optax.apply_updates(weights, updates), state), loss

        weights = model.init(jax.random.key(0), x)
        return jax.lax.scan(step, (weights, optimiser.init(weights)), length=30)[1]

    x = np.random.default_rng(0).normal(size=(64, 2)).astype("f")
    losses = np.asarray(check_against_xla(train, x, (x[:, 0] * x[:, 1] > 0) * 1, tolerance=1e-3))
    assert losses[-1] < losses[0] / 3


def test_diffrax_and_equinox_differentiate_a_stiff_solve():
    import diffrax
    import equinox as eqx

    class Decay(eqx.Module):
        rate: jax.Array

        def __call__(self, t, y, args):
            return jnp.stack([-self.rate * y[0], 1e4 * (y[0] - y[1])])

    @eqx.filter_jit
    @eqx.filter_value_and_grad
    def final(field):
        controller = diffrax.PIDController(rtol=1e-7, atol=1e-9)
        term, start = diffrax.ODETerm(field), jnp.array([1.0, 0.0])
        solution = diffrax.diffeqsolve(
            term, diffrax.Kvaerno3(), 0, 1, 1e-4, start, stepsize_controller=controller
        )
        return solution.ys[0, 1]

    with jax.enable_x64():
        value, gradient = final(Decay(jnp.array(2.0)))
        exact = np.exp(-2) * 1e4 / (1e4 - 2)
        assert value.device.platform == "hotplate"
        np.testing.assert_allclose([value, gradient.rate], [exact, -exact], rtol=1e-3)


def test_numpyro_samples_a_known_posterior():
    import numpyro
    from numpyro.distributions import Normal
    from numpyro.infer import MCMC, NUTS

    def model(data):
        numpyro.sample("data", Normal(numpyro.sample("mean", Normal(0, 1)), 1), obs=data)

    data = np.linspace(1, 3, 24, dtype="f")
    sampler = MCMC(NUTS(model), num_warmup=200, num_samples=2000, progress_bar=False)
    sampler.run(jax.random.key(0), data)
    draws = np.asarray(sampler.get_samples()["mean"])
    np.testing.assert_allclose([draws.mean(), draws.std()], [data.sum() / 25, 0.2], atol=0.04)
