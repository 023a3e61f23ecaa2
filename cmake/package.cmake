# What is installed beside the programs, and the Debian packages. The CUDA worker has a package of its own, so
# that a machine without GPUs needs none of NVIDIA's.
install(FILES README.md CHANGELOG.md DESTINATION share/doc/plimsoll)
install(DIRECTORY docs DESTINATION share/doc/plimsoll)
install(DIRECTORY deploy DESTINATION share/plimsoll USE_SOURCE_PERMISSIONS)
install(FILES deploy/systemd/plimsoll.service DESTINATION lib/systemd/system)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Plimsoll project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME plimsoll)
set(CPACK_DEBIAN_MAIN_DESCRIPTION "The coordinator and the CPU worker. For GPUs, add plimsoll-cuda.")
set(CPACK_DEBIAN_MAIN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The worker for NVIDIA GPUs. It needs the driver, cuBLASLt and NCCL.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "plimsoll (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_CUDA_PACKAGE_RECOMMENDS "libibverbs1, ibverbs-providers") # or NCCL joins hosts by TCP
include(CPack)
