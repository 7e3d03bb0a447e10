# PAPI installs a component's preset header only if the component has a tests folder.
cuda_tests clean distclean install:
.PHONY: cuda_tests clean distclean install
