"""GPUs that XLA can compile for on a machine that has none."""

from dataclasses import dataclass
from typing import Any

import jax
from jax.experimental import topologies
from jax.extend.mlir import ir

from capera_jax.errors import InputError, refuse_if

GPUS_IN_A_HOST = 8
COMPILER_OPTIONS: dict[str, Any] = {
    # Autotuning runs each candidate kernel, and only autotuning chooses Triton's products.
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,
    # This accepts the calls to cuDNN's attention that `compile_without_gpu` renames.
    "xla_gpu_mock_custom_calls": True,
    # These two spare time on machine code, which bears on neither memory nor traffic.
    "xla_backend_optimization_level": 0,
    "xla_gpu_disable_gpuasm_optimizations": True,
}


@dataclass(frozen=True)
class Gpu:
    """The facts about a GPU that the compiler asks for, as NVIDIA publishes them."""

    name: str
    compute_capability: tuple[int, int]
    memory_gib: float
    bandwidth_gb_per_second: int
    l2_cache_mib: int
    clock_ghz: float
    multiprocessors: int
    # These three are for each multiprocessor.
    float32_units: int
    threads: int
    shared_memory_kib: int

    @property
    def memory(self) -> int:
        """The size of the GPU's memory in bytes."""
        return int(self.memory_gib * 2**30)

    def devices(self, count: int) -> list[jax.Device]:
        """Returns devices that programs can be compiled for, but not run on."""
        in_a_host = max(n for n in range(1, GPUS_IN_A_HOST + 1) if count % n == 0)
        layout = f"{count // in_a_host}x1x{in_a_host}"
        try:
            topology = topologies.get_topology_desc(
                platform="cuda", target_config=self._target_config(), topology=layout
            )
        except NotImplementedError as error:
            raise InputError(
                f"Compiling for the {self.name} needs JAX's CUDA plugin, though no GPU.\n"
                'On Linux, install it with: pip install ".[cuda]"'
            ) from error
        return topology.devices

    def _target_config(self) -> str:
        """Returns XLA's GpuTargetConfigProto as text."""
        major, minor = self.compute_capability
        shared_memory = self.shared_memory_kib * 1024
        return f"""
            platform_name: "CUDA"
            device_description_str: "{self.name}"
            dnn_version_info {{ major: 9 minor: 12 }}
            gpu_device_info {{
                name: "{self.name}"
                dnn_version: "9.12.0"
                driver_version: "13.0.0"
                runtime_version: "13.0.0"
                cuda_compute_capability {{ major: {major} minor: {minor} }}
                device_memory_size: {self.memory}
                memory_bandwidth: {self.bandwidth_gb_per_second * 10**9}
                l2_cache_size: {self.l2_cache_mib * 2**20}
                clock_rate_ghz: {self.clock_ghz}
                core_count: {self.multiprocessors}
                fpus_per_core: {self.float32_units}
                threads_per_core_limit: {self.threads}
                shared_memory_per_core: {shared_memory}
                shared_memory_per_block_optin: {shared_memory - 1024}
                shared_memory_per_block: 49152
                registers_per_core_limit: 65536
                registers_per_block_limit: 65536
                threads_per_warp: 32
                threads_per_block_limit: 1024
                thread_dim_limit_x: 1024
                thread_dim_limit_y: 1024
                thread_dim_limit_z: 64
                block_dim_limit_x: {2**31 - 1}
                block_dim_limit_y: 65535
                block_dim_limit_z: 65535
            }}
        """


GPUS = {
    "h100": Gpu("NVIDIA H100 80GB HBM3", (9, 0), 79.1, 3352, 50, 1.98, 132, 128, 2048, 228),
    "a100": Gpu("NVIDIA A100-SXM4-80GB", (8, 0), 79.2, 2039, 40, 1.41, 108, 64, 2048, 164),
    "l4": Gpu("NVIDIA L4", (8, 9), 22.0, 300, 48, 2.04, 58, 128, 1536, 100),
}


def find_gpu(name: str) -> Gpu:
    """Returns the GPU with this short name, such as h100."""
    refuse_if(
        name.lower() not in GPUS,
        f"There is no device {name!r} to plan for. Use {', '.join(GPUS)}, or leave --device out "
        "for the CPU compiler's estimate.",
    )
    return GPUS[name.lower()]


def compile_without_gpu(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Compiles a program that was lowered for `Gpu.devices`. The result can only be inspected.

    cuDNN builds its attention kernels with the driver's library, which may not be here. So those
    calls are renamed in `lowered`, and the compiler plans around them without building them.
    """

    def rename_attention(operation: ir.Operation) -> ir.WalkResult:
        if operation.name == "stablehlo.custom_call":
            target = ir.StringAttr(operation.attributes["call_target_name"]).value
            if target.startswith("__cudnn$fmha"):
                renamed = ir.StringAttr.get(f"unbuilt{target}", operation.context)
                operation.attributes["call_target_name"] = renamed
        return ir.WalkResult.ADVANCE

    module: Any = lowered.compiler_ir()
    module.operation.walk(rename_attention)
    return lowered.compile(COMPILER_OPTIONS)
