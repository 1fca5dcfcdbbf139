"""Graphics, robotics, clustering and regression."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve

from registry import Program, Tree, workload


@workload(tolerance=5e-3)
def ray_marching(edited: bool) -> Program:
    """Depth of a scene of spheres and a floor. Edit: larger spheres."""

    def depth(centres: Array, direction: Array) -> Array:
        def march(_: Array, travelled: Array) -> Array:
            point = travelled * direction
            spheres = jnp.linalg.norm(point - centres, axis=1) - (0.8 if edited else 0.5)
            return jnp.minimum(travelled + jnp.minimum(spheres.min(), point[1] + 1), 20)

        return lax.fori_loop(0, 32, march, 0.0)

    def render(centres: Array) -> Array:
        x, y = jnp.meshgrid(*[jnp.linspace(-1, 1, 192)] * 2)
        rays = jnp.stack([x, y, jnp.ones_like(x)], -1).reshape(-1, 3)
        rays /= jnp.linalg.norm(rays, axis=1, keepdims=True)
        return jax.vmap(depth, (None, 0))(centres, rays)

    return render, (np.random.default_rng(4).uniform((-2, 0, 3), (2, 2, 6), (6, 3)).astype("f4"),)


@workload()
def arm_kinematics(edited: bool) -> Program:
    """The tips of 8192 seven-joint arms, and their Jacobians. Edit: longer links."""

    def tip(angles: Array) -> Array:
        pose = jnp.eye(4)
        for joint, angle in enumerate(angles):
            c, s, twist = jnp.cos(angle), jnp.sin(angle), (-1.0) ** joint
            link = [[c, 0, twist * s, 0], [s, 0, -twist * c, 0], [0, twist, 0, 0.4 + edited / 10]]
            pose = pose @ jnp.array([*link, [0, 0, 0, 1]])
        return pose[:3, 3]

    angles = np.random.default_rng(5).standard_normal((8192, 7), np.float32)
    return jax.vmap(lambda x: (tip(x), jax.jacfwd(tip)(x))), (angles,)


@workload()
def k_means(edited: bool) -> Program:
    """Ten of Lloyd's steps on 20,000 points. Edit: shrink the centres."""

    def cluster(points: Array, centres: Array) -> Array:
        def step(_: Array, centres: Array) -> Array:
            nearest = jnp.sum((points[:, None] - centres) ** 2, -1).argmin(1)
            counts = jnp.bincount(nearest, length=len(centres)) + (100 if edited else 1)
            return jax.ops.segment_sum(points, nearest, len(centres)) / counts[:, None]

        return lax.fori_loop(0, 10, step, centres)

    rng = np.random.default_rng(6)
    centres = 4 * rng.standard_normal((32, 16), np.float32)
    points = centres[rng.integers(32, size=20_000)] + rng.standard_normal((20_000, 16), np.float32)
    return cluster, (points, centres)


@workload(x64=True, tolerance=1e-7)
def gaussian_process(edited: bool) -> Program:
    """The marginal likelihood of 500 points, and its gradient. Edit: more noise."""

    def likelihood(params: Tree, x: Array, y: Array) -> Array:
        squared = jnp.sum(((x[:, None] - x) / params["scales"]) ** 2, -1)
        noise = (0.2 if edited else 0.1) * jnp.eye(len(x))
        factor = cho_factor(params["variance"] * jnp.exp(-squared / 2) + noise, lower=True)
        return -y @ cho_solve(factor, y) / 2 - jnp.log(jnp.diag(factor[0])).sum()

    x = np.random.default_rng(7).standard_normal((500, 5))
    params = {"scales": np.ones(5), "variance": np.float64(1)}
    return jax.value_and_grad(likelihood), (params, x, np.sin(x.sum(1)))
