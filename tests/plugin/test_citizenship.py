"""How a whole process behaves: starting, signals, forks and exits."""

from processes import run_python


def test_a_process_that_did_not_ask_loads_nothing():
    program = """
        jax.devices()
        print(sorted(name for name in sys.modules if name.startswith("hotplate")))
    """
    assert run_python(program, JAX_PLATFORMS=None) == "['hotplate', 'hotplate.plugin']"


def test_the_client_follows_options_and_can_be_made_again():
    program = """
        import jax.extend.backend
        def show():
            stats = jax.devices()[0].memory_stats()
            print([d.id for d in jax.devices()], stats["pool_bytes"], jnp.arange(3) + 1)
        show()
        kept = jnp.ones(2)
        good, bad = {"visible_devices": [1, 2], "preallocate": True}, {"allocator": "cuda_async"}
        for options in good, bad:
            jax.extend.backend.clear_backends()
            jax.config.update("jax_pjrt_client_create_options", options)
            try:
                show()
            except RuntimeError as error:
                print("FAILED_PRECONDITION" in str(error), kept)
    """
    printed = run_python(
        program,
        JAX_NUM_CPU_DEVICES=None,
        XLA_FLAGS="--xla_force_host_platform_device_count=3",
        HOTPLATE_MEMORY_LIMIT="1MiB",
    )
    assert printed.splitlines() == ["[0, 1, 2] 0 [1 2 3]", "[1, 2] 1048576 [1 2 3]", "True [1. 1.]"]


def test_ctrl_c_stops_endless_loops_but_not_for_a_handler_of_the_users():
    program = """
        def interrupt_soon():
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()

        for size in 1, 128:  # One native loop, and a loop over kernels.
            step = lambda v: jnp.sin(v @ v) / 4 + 0.5
            f = jax.jit(lambda v, end: jax.lax.while_loop(lambda v: v[0, 0] < end, step, v))
            zeros = np.zeros((size, size), np.float32)
            f(zeros, 0.4)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                interrupt_soon()
                f(zeros, 9.0).block_until_ready()
            except KeyboardInterrupt:
                print(f(zeros, 0.4)[0, 0])

        def signal_self(x):
            os.kill(os.getpid(), signal.SIGINT)
            return x
        signal.signal(signal.SIGINT, lambda *_: print("noted"))
        print(jax.jit(lambda x: jax.pure_callback(signal_self, x, x) + 1)(1.0))
    """
    assert run_python(program).split() == ["0.5", "0.5", "noted", "2.0"]


def test_a_forked_child_has_threads_and_streams_of_its_own():
    program = """
        def f(x):
            host = jax.device_put(x + 1, jax.memory.Space.Host)
            return jax.device_put(host, jax.memory.Space.Device) * 2
        f, g = jax.jit(f), jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")
        x = np.ones(1 << 20, np.float32)
        right = lambda: bool((np.asarray(f(x)) == 4).all() and (np.asarray(g(x[:2])) == 2).all())
        assert right()
        if not (child := os.fork()):
            os._exit(7 if right() else 1)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), right())
    """
    assert run_python(program, JAX_NUM_CPU_DEVICES="2", HOTPLATE_THREADS="3") == "7 True"


def test_a_child_forked_during_a_compile_collects_garbage_and_compiles_or_refuses():
    program = """
        import gc
        from hotplate.collector import collector_paused
        jax.devices()
        paused, forked = threading.Event(), threading.Event()
        threading.Thread(target=collector_paused()(lambda: (paused.set(), forked.wait()))).start()
        paused.wait()
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                right = np.asarray(jax.jit(jnp.exp)(np.zeros(99))).sum() == 99
            except RuntimeError as error:
                right = "'spawn'" in str(error) and jax.__version_info__ < (0, 12, 2)
            os._exit(7 if right and gc.isenabled() else 1)
        forked.set()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(program, HOTPLATE_CACHE_SIZE="0") == "7"


def test_starting_neither_freezes_objects_nor_thaws_them():
    program = """
        import gc, jax.extend.backend
        for _ in range(2):
            before = gc.get_freeze_count() > 1000
            jax.devices()
            print(before, gc.get_freeze_count() > 1000, gc.isenabled())
            gc.freeze()
            jax.extend.backend.clear_backends()
    """
    assert run_python(program).splitlines() == ["False False True", "True True True"]


def test_exit_is_clean_with_live_arrays_and_busy_daemon_threads():
    program = """
        f = jax.jit(jnp.tanh)
        sys.alive = [f(np.ones(1000)) for _ in range(10)]
        def call():
            while True:
                f(sys.alive[0]).block_until_ready()
        def build():
            for size in range(1, 10**6):
                f(np.ones(size))
        for target in call, call, build:
            threading.Thread(target=target, daemon=True).start()
        time.sleep(0.2)
        sys.exit(3)
    """
    run_python(program, status=3)
