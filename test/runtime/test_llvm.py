"""A module that LLVM refuses is an error, and leaves the process sound."""


def test_collecting_the_error_of_a_refused_module_does_not_crash(run_script):
    script = r"""
        import gc
        from tinygrad.errors import CompilerError
        from tinygrad.runtime.host import cpu_target
        from tinygrad.runtime.llvm import compile_object

        source = "define i32 @f() {\n %a = add i32 %b, 1\n %b = add i32 %a, 1\n ret i32 %b\n}"
        for _ in range(20):
            try:
                compile_object(source, cpu_target("native", 1))
            except CompilerError as error:
                error.cycle = error  # as a debugger or a test runner leaves it
                print("refused")
            gc.collect()
    """
    assert run_script(script) == ["refused"] * 20
