# Failure messages with a known cause. The first row that matches decides, so a cause stands
# above the messages that follow from it. Every repeat in a pattern is bounded, as logs are large.
# Xids have their own table, xids.yaml.

- name: gpu-lost
  keywords: [fallen off, gpu is lost]
  pattern: 'fallen off the bus|GPU is lost'
  kind: LinkDown
  pointsAtReporter: true
  message: A GPU fell off the bus, and its links went with it.
  nextStep: Drain the node and power-cycle it. If it happens again, have the tray replaced.

- name: gpu-ecc
  keywords: [ecc]
  pattern: '[Uu]ncorrectable ECC error(?: encountered| detected|[''"]|\.?$)|ECC_UNCORRECTABLE|cudaErrorECCUncorrectable'
  kind: GpuFault
  pointsAtReporter: true
  message: A GPU's memory had an error that ECC could not mend.
  nextStep: Drain the node and reset the GPU, or reboot. Run dcgmi diag -r 3 there before it takes jobs. If the error returns, have the tray replaced.

- name: nvlink-uncorrectable
  keywords: [uncorrectable]
  pattern: 'NVLINK_UNCORRECTABLE|cudaErrorNvlinkUncorrectable|uncorrectable NVLink error'
  kind: LinkErrors
  pointsAtReporter: true
  echo: true
  message: CUDA met an uncorrectable NVLink error.
  nextStep: Drain the node, look for Xid 74 or 144-150 in its kernel log, and reset the GPU. If it returns, reseat the tray.

- name: no-imex-channel
  keywords: [not_permitted, is available but not, no imex channel]
  pattern: 'CUDA_ERROR_NOT_PERMITTED.{0,200}cuMemCreate|cuMemCreate.{0,200}NOT_PERMITTED|is available but not (?:working|supported)|[Nn]o IMEX channel'
  kind: SetupError
  message: There is no working IMEX channel, so GPUs cannot share memory across nodes.
  nextStep: In Kubernetes, install NVIDIA's DRA driver and leave computeDomain on. Elsewhere, start nvidia-imex on every node and give the job /dev/nvidia-caps-imex-channels/channel0.

- name: imex-channels-differ
  keywords: [not_permitted]
  pattern: 'CUDA_ERROR_NOT_PERMITTED.{0,200}cuMemImport|cuMemImport.{0,200}NOT_PERMITTED'
  kind: SetupError
  message: The ranks do not have the same IMEX channel.
  nextStep: Put all the pods in one ComputeDomain, or give every node's job the same channel.

- name: different-domains
  keywords: [invalid_handle]
  pattern: 'CUDA_ERROR_INVALID_HANDLE.{0,200}cuMemImport|cuMemImport.{0,200}INVALID_HANDLE'
  kind: SetupError
  aftermath: true
  message: A memory handle could not be imported, as happens between different NVLink domains.
  nextStep: Test only nodes of one clique together, or use groupBy all. Check that nvidia-imex lists every node.

- name: no-fabric-manager
  keywords: [not yet initialized, system_not_ready, systemnotready]
  pattern: 'system not yet initialized|CUDA_ERROR_SYSTEM_NOT_READY|cudaErrorSystemNotReady'
  kind: SetupError
  aftermath: true
  message: The fabric manager is not running, or has not finished.
  nextStep: Start nvidia-fabricmanager, in the driver's version, or check the rack's NVLink management service. Then run again.

- name: fabric-not-ready
  keywords: [fabric_not_ready]
  pattern: 'CUDA_ERROR_FABRIC_NOT_READY'
  kind: SetupError
  aftermath: true
  message: The GPU had not yet joined the fabric.
  nextStep: Wait until nvidia-smi -q shows the fabric state Completed, then run again.

- name: shm-too-small
  keywords: [/dev/shm]
  pattern: 'failed to extend /dev/shm/|/dev/shm.{0,200}No space left on device'
  kind: SetupError
  message: /dev/shm is too small; a container's default is 64 MiB.
  nextStep: 'Mount an emptyDir with medium: Memory at /dev/shm, or raise --shm-size.'

- name: worker-not-in-dns
  keywords: [could not resolve]
  pattern: 'Could not resolve hostname'
  kind: SetupError
  message: The launcher could not resolve a worker's name, usually because it started before DNS knew it.
  nextStep: Make the launcher wait for the workers, check the cluster's DNS, and run again.

- name: ssh-refused
  keywords: [publickey, host key, connect to host]
  pattern: 'Permission denied \(publickey|Host key verification failed|ssh: connect to host'
  kind: SetupError
  message: The launcher could not reach a worker over SSH.
  nextStep: Check that sshd runs in the worker, that its keys are mounted, and that no network policy blocks it.

- name: driver-too-old
  keywords: [is insufficient, driver_mismatch, ptx_version, version mismatch]
  pattern: 'driver version is insufficient|CUDA_ERROR_(?:SYSTEM_DRIVER_MISMATCH|UNSUPPORTED_PTX_VERSION)|Driver/library version mismatch'
  kind: SetupError
  message: The node's driver does not fit the CUDA libraries in use.
  nextStep: Use an image whose CUDA version the driver supports, or reboot the node if its driver was just updated.

- name: no-gpu
  keywords: [cuda-capable, no_device, duplicate gpu, invalid number of gpus]
  pattern: 'no CUDA-capable device|CUDA_ERROR_NO_DEVICE|Duplicate GPU detected|Invalid number of GPUs'
  kind: SetupError
  aftermath: true
  message: A rank had no GPU of its own.
  nextStep: Give the job one GPU for each rank, and check that the container can see them. Where nvidia is not the default container runtime, set spec.runtimeClassName.

- name: out-of-memory
  keywords: [out_of_memory, out of memory, oomkilled]
  pattern: 'CUDA_ERROR_OUT_OF_MEMORY|CUDA out of memory|(?:Cuda|CUDA) (?:failure|error).{0,100}out of memory|OOMKilled'
  kind: SetupError
  message: Memory ran out.
  nextStep: Stop whatever else uses the GPUs, choose smaller sizes, or give the pods more memory.

- name: nvls-bind-failed
  keywords: [failed to bind, illegal_state]
  pattern: 'Failed to bind NVLink SHARP|cuMulticastBind.{0,200}ILLEGAL_STATE|ILLEGAL_STATE.{0,200}cuMulticastBind'
  kind: FabricUnhealthy
  aftermath: true
  message: Multicast memory could not be bound, which points to the state of the fabric manager or a switch.
  nextStep: Pull no compute tray yet. Check the fabric manager's log and the switches, restart the fabric manager, reset the GPUs, and run again.

- name: no-multicast
  keywords: [multicast]
  pattern: '[Nn]o multicast|not support multicast|cuMulticast.{0,200}NOT_SUPPORTED'
  kind: NotTested
  message: These GPUs offer no multicast, so NVLS could not be tested.
  nextStep: NVLS needs Hopper or newer behind NVSwitch. If this machine has both, check the fabric manager; if not, leave nvls-allreduce out.

- name: algorithm-unavailable
  keywords: [no algorithm]
  pattern: 'no algorithm/protocol available'
  kind: NotTested
  message: NCCL cannot run the forced algorithm here.
  nextStep: NVLS needs Hopper or newer behind NVSwitch, and at least 3 GPUs before NCCL 2.28.7. Unset NCCL_ALGO, or leave nvls-allreduce out.

- name: contained-error
  keywords: [error_contained, peer gpu memory]
  pattern: 'CUDA_ERROR_CONTAINED|Invalid access of peer GPU memory over nvlink'
  kind: Crash
  message: CUDA contained an error in an access to a peer's memory, which a peer that died also causes.
  nextStep: Look for a rank that ended earlier, and for Xid errors in the nodes' kernel logs. Then run again.

- name: peer-went-away
  keywords: [closed by, reset by, process exited]
  pattern: 'Connection (?:closed|reset) by (?:remote )?peer|remote process exited'
  kind: Crash
  message: A rank lost its connection to another, which had probably ended.
  nextStep: Find the rank that ended first in the job's log, and run again.

- name: collective-timeout
  keywords: [watchdog caught, test timeout]
  pattern: 'Watchdog caught collective operation timeout|Test timeout \('
  kind: Crash
  message: A collective timed out. The ranks that say so are those that waited.
  nextStep: Run commval on the same nodes, which names the rank that falls behind.
