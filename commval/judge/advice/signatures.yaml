# Failure messages with a known cause. The first row that matches decides, so a cause stands
# above the messages that follow from it. Every repeat in a pattern is bounded, as logs are large.
# Xids have their own table, xids.yaml.
#
# A pattern is a message as its tool prints it, never a few of its words. A library's bare name or
# text for an error goes in a group named `error`, which counts only as the reason for a failure.
# mentions.py has that rule, and those for messages that are only searched for or quoted.

- name: gpu-lost
  keywords: [fallen off, gpu is lost, gpu_is_lost, device handle for]
  pattern: '(?:GPU (?P<gpu>\d{1,3})|GPU [\da-fA-F:.]{7,16}: GPU|NVRM: GPU at \S{7,20}) has fallen off the bus|NVRM: fallen off the bus and|\[NV_ERR_GPU_IS_LOST\] \(0x|Unable to determine the device handle for (?:GPU|gpu) ?[\w:. ]{1,24}: Unknown Error|GPU is lost\. {1,2}Reboot|(?:  : |\[)GPU is lost(?! \w)|(?P<error>(?i:GPU is lost)(?! \w)|(?:NVML_)?ERROR_GPU_IS_LOST)'
  kind: LinkDown
  pointsAtReporter: true
  message: A GPU fell off the bus, and its links went with it.
  nextStep: Drain the node and power-cycle it. If it happens again, have the tray replaced.

- name: gpu-ecc
  keywords: [uncorrectable]
  pattern: '(?:CUDA_ERROR_ECC_UNCORRECTABLE:|cudaErrorECCUncorrectable:|->) uncorrectable ECC error encountered|(?P<error>uncorrectable ECC error encountered|CUDA_ERROR_ECC_UNCORRECTABLE|cudaErrorECCUncorrectable)'
  kind: GpuFault
  pointsAtReporter: true
  spreads: true
  message: A GPU's memory had an error that ECC could not mend.
  nextStep: &reset-gpu Drain the node and reset the GPU, or reboot. Run dcgmi diag -r 3 there before it takes jobs. If the error returns, have the tray replaced.

# A row of nvidia-smi's own table, whose last column is Volatile Uncorr. ECC.
- name: smi-memory
  keywords: ['.0 off |', '.0  on |']
  pattern: '\| {1,4}(?P<gpu>\d{1,3})  [^|]{1,60}\| {1,8}[0-9A-F:]{10,14}\.0 (?:Off| On) \| {1,30}[1-9]\d{0,19} \|'
  kind: GpuFault
  pointsAtReporter: true
  message: A GPU has had uncorrectable memory errors since its driver was loaded.
  nextStep: *reset-gpu

- name: dcgm-memory
  keywords: [double-bit, remapping failed, remap limit, faulty memory, memory mismatch, uncontained error, sram threshold count, ecc_dbe, nan-value, miscompare, remappings are pending, together with a dbe, rows were remapped]
  pattern: '(?:[1-9]\d{0,19} volatile double-bit ECC error\(s\) in|double-bit ECC error has occurr?ed on|[1-9]\d{0,19} (?:faulty|NaN-value) memory elements on|[1-9]\d{0,19} ecc_dbe_volatile_\w{1,12} for|together with a DBE were detected on|memory mismatch was detected on|SRAM Threshold Count exceeded on) GPU (?P<gpu>\d{1,3})|GPU (?P<gpu2>\d{1,3}) (?:had uncorrectable memory errors and (?:row remapping failed|\d{1,20} rows were remapped)|exceeded uncorrectable row remap limit|ha[ds] (?:uncorrectable )?memory errors and row remappings are pending)|GPU had an uncontained error \(XID|Detected a miscompare failure in the L1 cache'
  kind: GpuFault
  pointsAtReporter: true
  message: DCGM found errors in a GPU's memory.
  nextStep: *reset-gpu

- name: dcgm-xid
  keywords: [detected xid]
  pattern: 'Detected XID (?:46|48|62|64|79|95|109|110|119|120|140|143|156|158|167|169|171|172|173|175|182) for GPU (?P<gpu>\d{1,3})'
  kind: GpuFault
  pointsAtReporter: true
  message: DCGM saw a fatal error of a GPU.
  nextStep: *reset-gpu

- name: dcgm-needs-reset
  keywords: [recovery action, pending retired page]
  pattern: 'GPU (?P<gpu>\d{1,3}) .{0,80}\. Recovery action: (?![035]\b)\d|pending retired page has been detected in GPU (?P<gpu2>\d{1,3})'
  kind: GpuFault
  remedy: reset
  pointsAtReporter: true
  spreads: true
  message: DCGM found that a GPU awaits a reset.
  nextStep: &awaits-reset Drain the node and reset the GPU, or reboot. The cause is an Xid in the kernel log of this node or of a peer.

- name: gpu-needs-reset
  keywords: [requires reset]
  pattern: '(?:  : |\[)GPU requires reset(?! \w)|(?P<error>(?i:GPU requires reset)(?! \w))'
  kind: GpuFault
  remedy: reset
  pointsAtReporter: true
  echo: true
  message: The driver wants a GPU reset.
  nextStep: *awaits-reset

- name: dcgm-slowdown
  keywords: [_reason_hw_]
  pattern: 'for GPU (?P<gpu>\d{1,3}) because of clock.{0,120}clocks_\w{1,8}_reason_hw_'
  kind: GpuFault
  remedy: facilities
  pointsAtReporter: true
  spreads: true
  message: DCGM saw a hardware slowdown, which the power brake or heat causes.
  nextStep: Check the power supplies or power shelves, the BMC's event log and the cooling before pulling anything. Test again once the slowdown is gone.

- name: switch-fatal
  keywords: [sxid, nvswitch fatal, fatal errors on nvswitch]
  pattern: 'SXid \(PCI:[\da-fA-F:.]{1,20}\): \d{1,6}, (?:Fatal|Severity 1)|(?:detected NVSwitch fatal error|Detected fatal errors on NvSwitch|Detected fatal NvSwitch SXID) \d'
  kind: LinkErrors
  pointsAtReporter: true
  message: An NVSwitch, or one of its links, had a fatal error.
  nextStep: Drain the node, reset all its GPUs and NVSwitches or power-cycle it, and restart the fabric manager. If the SXid returns, have the baseboard replaced.

# A rack's fabric manager runs on a switch tray, so its host is not the one at fault.
- name: rack-link-fatal
  keywords: [nvl fatal error]
  pattern: 'Fabric Manager detected \w{1,16} NVL Fatal error'
  kind: LinkErrors
  message: The rack's fabric manager saw a fatal NVLink error.
  nextStep: Find the tray whose nvidia-smi -q shows the gpuGuid that follows this line as its GPU Fabric GUID, drain it and reset its GPUs. If many trays are named at once, check the switches.

- name: switch-training
  keywords: [nvlink initialization failed, nvswitch failure detected, number of nvswitches]
  pattern: 'NVLink initialization failed for(?= \w{1,12}: ?\d)|NVSwitch failure detected and degraded mode|detected number of NVSwitches don.t match'
  kind: LinkDown
  pointsAtReporter: true
  message: The fabric manager could not bring up every NVSwitch and link.
  nextStep: Drain the node and power-cycle it. In a virtual machine, check that it was given every NVSwitch. If the fabric manager fails again, have the baseboard checked.

- name: dcgm-link-down
  keywords: [is currently down, nvlinks are up]
  pattern: 'GPU (?P<gpu>\d{1,3}).s NvLink link \d{1,2} is currently down|(?:GPU (?P<gpu2>\d{1,3}):? ?)?Only \d{1,3} NvLinks are up out of the expected'
  kind: LinkDown
  pointsAtReporter: true
  spreads: true
  followsLinks: true
  message: DCGM found an NVLink down.
  nextStep: &reset-link Drain the node and reset the GPU. If the fault returns, reseat the tray, then have it replaced.

- name: dcgm-link-errors
  keywords: [nvlink errors, exceeds minimum threshold, detected xid]
  pattern: '[1-9]\d{0,19} .{1,60} NvLink errors on GPU (?P<gpu>\d{1,3}).s NVLink (?:\(should be 0\)|which exceeds threshold)|NvLink errors found occurr?ing per second on GPU (?P<gpu2>\d{1,3})|BER \S{1,16} exceeds minimum threshold on GPU (?P<gpu3>\d{1,3})|Detected XID (?:74|136|155) for GPU (?P<gpu4>\d{1,3})'
  kind: LinkErrors
  spreads: true
  pointsAtReporter: true
  message: DCGM counted NVLink errors.
  nextStep: *reset-link

- name: dcgm-wrong-copy
  keywords: [in a peer-to-peer test]
  pattern: 'GPU (?P<gpu>\d{1,3}) (?:was unsuccessfully written to by|unsuccessfully wrote data to) GPU (?P<peer>\d{1,3}) over NVLink'
  kind: DataCorruption
  pointsAtReporter: true
  message: DCGM copied data between two GPUs over NVLink, and it arrived wrong.
  nextStep: Drain the node, power-cycle it, and run dcgmi diag -r 2 again. If the fault returns, have the tray replaced.

- name: dcgm-fabric-failed
  keywords: [fabric state is, training completed with]
  pattern: 'GPU \d{1,3}: Fabric State is Failed|Fabric Manager \(Cluster UUID.{0,120}Training completed with an error'
  kind: FabricUnhealthy
  pointsAtReporter: true
  spreads: true
  followsLinks: true
  message: DCGM found that a GPU's registration with the fabric failed.
  nextStep: Read the fabric manager's log before pulling anything. Then drain the node and reset its GPUs.

- name: link-discovery-failed
  keywords: [postrxdetlinkmask failed, rx detect link mask]
  pattern: 'NVRM: .{0,100}(?:postRxDetLinkMask failed|Failed to update Rx Detect Link mask)'
  kind: FabricUnhealthy
  pointsAtReporter: true
  spreads: true
  aftermath: true
  followsLinks: true
  message: The driver could not find out which of a GPU's NVLinks are connected.
  nextStep: Look for an earlier Xid in the node's kernel log. Drain the node and reboot it, then check nvidia-smi nvlink --status.

- name: p2p-disabled
  keywords: [p2p is disabled between nvlink]
  pattern: 'P2P is disabled between NVLINK connected GPUs (?P<gpu>\d{1,3}) and (?P<peer>\d{1,3})'
  kind: LinkDown
  pointsAtReporter: true
  spreads: true
  followsLinks: true
  message: GPUs that NVLink joins cannot reach each other's memory.
  nextStep: Drain the node, check nvidia-smi nvlink --status and the fabric manager's log, and reset the GPUs. If it stays, have the tray replaced. NCCL_IGNORE_DISABLED_P2P only hides it.

- name: fabric-out-of-sync
  keywords: [out_of_sync]
  pattern: '\[NV_ERR_FABRIC_STATE_OUT_OF_SYNC\]'
  kind: FabricUnhealthy
  remedy: reset
  pointsAtReporter: true
  spreads: true
  aftermath: true
  message: The driver's view of the NVLink fabric is stale, as after a restart of the fabric manager, so multicast does not work.
  nextStep: Pull no tray. Drain the node, and reset its GPUs or reboot it while the fabric manager runs.

- name: nvlink-uncorrectable
  keywords: [uncorrectable]
  pattern: '(?:CUDA_ERROR_NVLINK_UNCORRECTABLE:|cudaErrorNvlinkUncorrectable:|->) uncorrectable NVLink error detected during the execution|(?P<error>uncorrectable NVLink error(?: detected during the execution|(?! ?\w))|CUDA_ERROR_NVLINK_UNCORRECTABLE|cudaErrorNvlinkUncorrectable)'
  kind: LinkErrors
  pointsAtReporter: true
  echo: true
  message: CUDA met an uncorrectable NVLink error.
  nextStep: Drain the node, look for Xid 74 or 144-150 in its kernel log, and reset the GPU. If it returns, reseat the tray.

- name: no-imex-channel
  keywords: [not_permitted, is available but not, no imex channel, cuda failure 800]
  pattern: 'CUDA_ERROR_NOT_PERMITTED.{0,200}cuMemCreate|cuMemCreate.{0,200}NOT_PERMITTED|MNNVL .{0,30}is available but not (?:working|supported)|[Nn]o IMEX channel|(?:NCCL WARN |^)Cuda failure 800 '
  kind: SetupError
  message: There is no working IMEX channel, so GPUs cannot share memory across nodes.
  nextStep: In Kubernetes, install NVIDIA's DRA driver and leave computeDomain on. On a host, run `sudo systemctl start nvidia-imex`, `sudo mkdir -p /dev/nvidia-caps-imex-channels` and `sudo mknod -m 666 /dev/nvidia-caps-imex-channels/channel0 c MAJOR 0`, with MAJOR from `grep imex-channels /proc/devices`. The module option NVreg_CreateImexChannel0=1 makes the channel at every boot. Docker needs NVIDIA_IMEX_CHANNELS=0.

- name: imex-channels-differ
  keywords: [not_permitted]
  pattern: 'CUDA_ERROR_NOT_PERMITTED.{0,200}cuMemImport|cuMemImport.{0,200}NOT_PERMITTED'
  kind: SetupError
  message: The ranks do not have the same IMEX channel.
  nextStep: Put all the pods in one ComputeDomain, or give every node's job the same channel.

- name: different-domains
  keywords: [invalid_handle, invalid resource handle, cumemsetaccess]
  pattern: 'CUDA_ERROR_INVALID_HANDLE.{0,200}cuMemImport|cuMemImport.{0,200}INVALID_HANDLE|p2p\.cc:\d.{0,80}Cuda failure (?:400 )?''invalid resource handle|INVALID_VALUE.{0,60}cuMemSetAccess.{0,300}Multinode'
  kind: SetupError
  aftermath: true
  message: A memory handle could not be imported, as happens between different NVLink domains.
  nextStep: Test only nodes of one clique together, or use groupBy all. Check that nvidia-imex lists every node.

- name: ipc-across-hosts
  keywords: [deep_ep.]
  pattern: 'CUDA error \S{0,200}deep_ep\.c\w{1,2}:\d{1,6} ''invalid resource handle'
  kind: SetupError
  message: DeepEP could not open a peer's CUDA IPC handle, which works only within one host.
  nextStep: Across trays, make its Buffer with use_fabric=True and allow_mnnvl=True, and give the pods one ComputeDomain or IMEX channel. Within a host, the ranks must see each other's GPUs.

# That it skips a transport is only a warning, which a job on NVLink alone prints too.
- name: nvshmem-no-transport
  keywords: [is not accessible, building transport map]
  pattern: '\[GPU \d{1,6}\] Peer GPU \d{1,6} is not accessible|non-zero status: \d{1,3} building transport map failed'
  kind: SetupError
  aftermath: true
  message: NVSHMEM found no transport between two GPUs.
  nextStep: Read its lines above for the transports that it skipped. Over a network, load nvidia-peermem or use a driver with DMA-BUF, for GPUDirect RDMA. Across trays, give the pods one ComputeDomain or IMEX channel.

- name: multicast-stalled
  keywords: [failed to bind, cumulticastbind, nvls.cc]
  pattern: '(?:Failed to bind NVLink SHARP|cuMulticastBind|nvls\.cc:\d).{0,200}(?:(?:error|failure) 802|SYSTEM_NOT_READY)'
  kind: SetupError
  aftermath: true
  message: The fabric manager did not answer a request for multicast memory, which can be a stall of a few seconds.
  nextStep: Run again. If it stays, check that the fabric manager runs, and read its log.

- name: no-fabric-manager
  keywords: [not yet initialized, system_not_ready, systemnotready, fabric state is, '): training ']
  pattern: 'system not yet initialized|(?P<error>CUDA_ERROR_SYSTEM_NOT_READY|cudaErrorSystemNotReady)|Fabric State is (?:Not Started|In Progress)|Fabric Manager \(Cluster UUID.{0,120}\): training (?:not started|in progress)'
  kind: SetupError
  aftermath: true
  keepsLinksDown: true
  message: The fabric manager is not running, or has not finished.
  nextStep: Start nvidia-fabricmanager, in the driver's version, or check the rack's NVLink management service. Then run again.

- name: fabric-manager-version
  keywords: [interface version]
  pattern: 'driver interface version \S{1,20} do(?:es)?n.t match'
  kind: SetupError
  keepsLinksDown: true
  message: The fabric manager's version is not the driver's, so it does not start.
  nextStep: Install the fabric manager in exactly the loaded driver's version, or reboot if the driver was just updated.

- name: fabric-manager-no-switch
  keywords: [nothing_to_do]
  pattern: 'NVSwitch.{0,120}NV_WARN_NOTHING_TO_DO'
  kind: SetupError
  keepsLinksDown: true
  message: The fabric manager found no NVSwitch.
  nextStep: A machine without its own NVSwitch, such as a GB200 tray, needs no fabric manager, so disable it. Otherwise check that lspci shows the switches.

- name: fabric-manager-failed
  keywords: [fabric manager, fabricmanager]
  pattern: 'Failed to start .{0,40}NVIDIA fabric manager|nvidia-fabricmanager.service: Failed with'
  kind: Crash
  keepsLinksDown: true
  message: The fabric manager did not start.
  nextStep: Read the lines before this one, or /var/log/fabricmanager.log. The usual cause is a fabric manager of another version than the driver.

- name: imex-domain
  kind: SetupError
  aftermath: true
  message: The IMEX domain is not whole, so GPUs cannot share memory across all its nodes.
  nextStep: Start nvidia-imex on the nodes named, in one version and with the same nodes_config.cfg everywhere, and check that they reach each other on port 50000.

- name: imex-config
  keywords: [no matching network interface, '] [tid ']
  pattern: 'No matching network interface found for any IP|\[(?:ERROR|WARNING)\] \[tid \d{1,9}\].{0,200}(?:[Nn]ode (?:map|config\w{0,9}) .{0,60}(?:mismatch|not match|not found|empty|invalid)|nodes_config)'
  kind: SetupError
  message: IMEX cannot use its list of nodes.
  nextStep: Give every node the same nodes_config.cfg, with its own address in it, and restart nvidia-imex.

- name: imex-node-lost
  keywords: [node disconnect event, '] [tid ']
  pattern: 'Node disconnect event detected for node|\[tid \d{1,9}\].{0,80}(?:[Cc]onnection lost|[Ll]ost connection) to node'
  kind: SetupError
  aftermath: true
  message: IMEX lost its connection to another node.
  nextStep: Check that the node is up and runs nvidia-imex, and that nvidia-imex-ctl -N shows it READY.

- name: dcgm-no-nvlink
  kind: SetupError
  message: There is no working NVLink, which is normal for a card without a bridge.
  nextStep: If this machine has NVLink, check that the fabric manager runs, and analyze nvidia-smi nvlink --status.

- name: multicast-slots
  keywords: [failed to bind, cumulticast, nvls.cc, multicast resources, multicast team]
  pattern: '(?:Failed to bind NVLink SHARP|cuMulticast(?:Bind|Create)|nvls\.cc:\d).{0,200}(?:out of memory|OUT_OF_MEMORY)|OUT_OF_MEMORY.{0,200}cuMulticast(?:Bind|Create)|all the NVSwitch multicast resources/slot ids are used|failed to allocated? resource to the multicast team'
  kind: SetupError
  message: The switches have most likely run out of multicast slots. NCCL takes one for each communicator, MSCCL++ up to 64 for each group, and all jobs on the switches share them.
  nextStep: Use fewer communicators, stop other jobs that use multicast, or for NCCL set NCCL_NVLS_ENABLE=0. If nothing else runs, restart the fabric manager, which frees leaked slots.

- name: fabric-not-ready
  keywords: [fabric_not_ready]
  pattern: '(?P<error>CUDA_ERROR_FABRIC_NOT_READY)'
  kind: SetupError
  aftermath: true
  message: The GPU had not yet joined the fabric.
  nextStep: Wait until nvidia-smi -q shows the fabric state Completed, then run again.

- name: shm-too-small
  keywords: [/dev/shm, shared memory segment, posix_fallocate]
  pattern: 'failed to extend /dev/shm/|/dev/shm.{0,200}No space left on device|Error while (?:creating|attaching to) shared memory segment|(?:NCCL WARN |^)Call to posix_fallocate failed'
  kind: SetupError
  message: /dev/shm is too small, or the ranks do not share it. A container's default is 64 MiB.
  nextStep: 'Mount an emptyDir with medium: Memory at /dev/shm, or raise --shm-size. Ranks in separate containers of a host need the same /dev/shm.'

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
  keywords: [is insufficient, driver_mismatch, ptx_version, version mismatch, unsupportedptx, unsupported toolchain, insufficientdriver, drivermismatch, driver combination, forward compatibility, is too old]
  pattern: 'driver version is insufficient|Driver/library version mismatch|(?P<error>CUDA_ERROR_(?:SYSTEM_DRIVER_MISMATCH|UNSUPPORTED_PTX_VERSION)|cudaError(?:UnsupportedPtxVersion|InsufficientDriver|SystemDriverMismatch))|PTX was compiled with an unsupported toolchain|unsupported display driver / cuda driver combination|forward compatibility was attempted|NVIDIA driver on your system is too old'
  kind: SetupError
  message: The node's driver does not fit the CUDA libraries in use.
  nextStep: Use an image whose CUDA version the driver supports, or reboot the node if its driver was just updated.

- name: gpu-not-started
  keywords: [rminitadapter failed]
  pattern: 'RmInitAdapter failed'
  kind: SetupError
  aftermath: true
  message: The driver could not start a GPU, which a wrong driver or passthrough set-up causes as well as a broken GPU.
  nextStep: Read the first NVRM lines of the kernel log, check that the driver and its firmware support this GPU, and power-cycle the node. If only this GPU stays away, have the tray checked.

- name: launch-refused
  keywords: [not enough slots, attempt to run as root, loading shared libraries]
  pattern: 'not enough slots available|detected an attempt to run as root|error while loading shared libraries'
  kind: SetupError
  message: The launcher could not start the test.
  nextStep: Mend what the message names, which is the hosts' slots, --allow-run-as-root or LD_LIBRARY_PATH on every host, and run again.

- name: no-network-interface
  keywords: [no socket interface, no interface found]
  pattern: 'Bootstrap ?: no socket interface found|NET/Socket ?: no interface found'
  kind: SetupError
  message: NCCL found no network interface to start up over.
  nextStep: Set NCCL_SOCKET_IFNAME to an interface that every host has, or unset it.

- name: locked-memory
  keywords: [cannot allocate memory]
  pattern: '(?:ibv_(?:reg_mr|reg_dmabuf_mr|create_cq|create_qp)\w{0,12} failed|NET/OFI .{0,80}RC: -?12,).{0,40}Cannot allocate memory'
  kind: SetupError
  message: The NIC could not pin memory, usually because the limit on locked memory is too low.
  nextStep: Set ulimit -l unlimited for the job, or give its containers the capability IPC_LOCK.

- name: memory-not-registered
  keywords: [to register memory, not register, ibv_reg_]
  pattern: 'NET/OFI (?:CM: )?(?:Unable to|Could not) register (?:memory|dummy buffer)|Call to ibv_reg_(?:dmabuf_)?mr\w{0,8} failed'
  kind: SetupError
  aftermath: true
  message: Memory could not be registered with the NIC, which points to the software for GPUDirect RDMA.
  nextStep: On EFA, update the EFA installer, which brings libfabric and the NCCL plugin. Elsewhere, check that nvidia-peermem is loaded or that the driver offers DMA-BUF. Check that ulimit -l is unlimited.

- name: built-for-another-gpu
  keywords: [no kernel image, nokernelimage, no_binary_for_gpu]
  pattern: 'no kernel image is available|(?P<error>cudaErrorNoKernelImageForDevice|CUDA_ERROR_NO_BINARY_FOR_GPU)'
  kind: SetupError
  message: The program was not built for this GPU.
  nextStep: Build it for this GPU's architecture, with a CUDA version that the driver supports.

- name: no-driver
  keywords: [communicate with the nvidia driver, failed to initialize nvml]
  pattern: 'couldn.t communicate with the NVIDIA driver|Failed to initialize NVML'
  kind: SetupError
  aftermath: true
  message: The driver could not be reached.
  nextStep: Check that the driver is loaded, and read the NVRM lines of the kernel log. If nvidia-smi works on the node, restart the container.

- name: gpu-busy
  keywords: [busy or unavailable]
  pattern: 'is/are busy or unavailable|devices are busy or unavailable'
  kind: SetupError
  aftermath: true
  message: A GPU refused the process, as it does in exclusive mode while another holds it.
  nextStep: Stop whatever else uses the GPUs. If nothing does, look for Xid errors in the node's kernel log.

- name: no-gpu
  keywords: [cuda-capable, no_device, duplicate gpu, invalid number of gpus, device ordinal]
  pattern: 'no CUDA-capable device|(?P<error>CUDA_ERROR_NO_DEVICE)|Duplicate GPU detected|Invalid number of GPUs|invalid device ordinal'
  kind: SetupError
  aftermath: true
  message: A rank had no GPU of its own.
  nextStep: Give the job one GPU for each rank, and check that the container can see them. Where nvidia is not the default container runtime, set spec.runtimeClassName.

- name: no-gpu-listed
  keywords: [no devices were found]
  pattern: 'No devices were found'
  kind: SetupError
  aftermath: true
  message: nvidia-smi found no GPU.
  nextStep: On a host, read the NVRM lines of the kernel log, and check that lspci shows the GPUs. In a container, request GPUs, and set spec.runtimeClassName where nvidia is not the default runtime.

- name: out-of-memory
  keywords: [out_of_memory, out of memory, oomkilled]
  pattern: '(?P<error>CUDA_ERROR_OUT_OF_MEMORY)|CUDA out of memory|(?:Cuda|CUDA) (?:failure|error).{0,100}out of memory|OOMKilled'
  kind: SetupError
  message: Memory ran out.
  nextStep: Stop whatever else uses the GPUs, choose smaller sizes, or give the pods more memory.

- name: nvls-bind-failed
  keywords: [failed to bind, illegal_state, nvls.cc, multicast team]
  pattern: 'Failed to bind NVLink SHARP \(NVLS\)|cuMulticastBind.{0,200}(?P<error>CUDA_ERROR_ILLEGAL_STATE)|(?P<error2>CUDA_ERROR_ILLEGAL_STATE).{0,200}cuMulticastBind|nvls\.cc:\d.{0,80}Cuda failure (?:\d{1,3} )?''(?:the operation cannot be performed in the present state|invalid argument)|failed to find the GPU handle \d{1,24} in the multicast team'
  kind: FabricUnhealthy
  aftermath: true
  message: Multicast memory could not be bound, which points to the state of the fabric manager or a switch.
  nextStep: Pull no compute tray yet. Check the fabric manager's log and the switches, restart the fabric manager, reset the GPUs, and run again.

- name: dcgm-draining
  keywords: [recovery action]
  pattern: '\. Recovery action: [35]\b'
  kind: NotTested
  aftermath: true
  message: The driver wants a GPU's traffic to its peers stopped, which needs no reset.
  nextStep: Stop every process that uses the GPUs, and check again.

- name: no-multicast
  keywords: [multicast]
  pattern: '[Nn]o multicast|not support multicast|cuMulticast.{0,200}NOT_SUPPORTED|NOT_SUPPORTED.{0,200}cuMulticast'
  kind: NotTested
  message: These GPUs offer no multicast, so NVLS could not be tested.
  nextStep: NVLS needs Hopper or newer behind NVSwitch. If this machine has both, check the fabric manager; if not, leave nvls-allreduce out.

- name: algorithm-unavailable
  keywords: [no algorithm]
  pattern: '[Nn]o algorithm/protocol available'
  kind: NotTested
  message: NCCL cannot run this call with the algorithm or protocol that was forced.
  nextStep: NCCL's line names the call, its type and the setting. Unset your NCCL_ALGO, NCCL_PROTO or NCCL_NVLS_ENABLE. NVLS takes no 8-bit type, and needs multicast (Hopper or newer behind NVSwitch, with Fabric Manager) and, before NCCL 2.28.7, 3 GPUs.

# NCCL hears this of every port that it may use, so the port need not have carried the job. The
# kernel's lines about a link are left out, as unused ports log them too.
- name: network-port-down
  keywords: [port error]
  pattern: 'NET/IB ?: .{0,40}Got (?:non-fatal )?async (?:error )?event ?: port error'
  kind: Crash
  message: An InfiniBand or RoCE port went down while the job ran.
  nextStep: Find the port with ibstat on the host that logged this, and read its errors with mlxlink. Check its cable, transceivers and switch port. If many hosts logged it at once, check their switch. NVLink is not involved.

- name: illegal-access
  keywords: [illegal memory access, device-side assert, misaligned address, illegal instruction]
  pattern: '(?i:CUDA error|Triton Error \[CUDA\]): (?:an illegal (?:memory access|instruction) was encountered|device-side assert triggered|misaligned address)'
  kind: Crash
  inJob: true
  message: One of the job's kernels used a wrong address or failed an assertion, which is nearly always a bug in its code or in a library.
  nextStep: Run it with CUDA_LAUNCH_BLOCKING=1 to find the kernel, then under compute-sanitizer. Test the hardware only if the node's kernel log has an Xid other than 13, 31 or 43, or if it always happens on one GPU.

- name: collective-mismatch
  keywords: [detected mismatch between]
  pattern: 'Detected mismatch between collectives on ranks\. Rank \d'
  kind: Crash
  inJob: true
  message: Ranks of one group made different calls, which is a bug in the job.
  nextStep: Find the branch in the job's code that only this rank took, or why its tensor differs. Every rank of a group must call the same collective in the same order. TORCH_DISTRIBUTED_DEBUG=DETAIL stops at the first difference.

# Status 4 is a local protection error, and 11 is how the sender learns of one at the receiver.
- name: gpudirect-blocked
  keywords: [got completion]
  pattern: 'NET/IB(?:/GIN)? ?: .{0,40}Got completion .{0,120}(?:(?:with error |status=)(?:4|11)\b|IBV_WC_(?:LOC_PROT|REM_OP)_ERR)'
  kind: Crash
  message: A NIC could not reach the memory of a transfer, usually because PCIe's ACS or the IOMMU blocks GPUDirect RDMA.
  nextStep: Run again with NCCL_NET_GDR_LEVEL=0. If that works, turn ACS off on both hosts (lspci -vvv shows it as ACSCtl), or in a virtual machine turn ATS on. Cables have no part in it.

- name: network-error
  keywords: [got completion, got cqe, async fatal event, got async, ibv_modify_qp, completed with error]
  pattern: 'NET/IB(?:/GIN)? ?: .{0,40}(?:Got (?:completion|CQE) (?:from peer|with error)|async fatal event|Got async (?:error )?event ?: (?:local|invalid request|CQ error))|ibv_modify_qp failed with.{0,40}(?:timed out|unreachable|No such device)|NET/OFI .{0,80}completed with error'
  kind: Crash
  message: A transfer over InfiniBand, RoCE or EFA failed.
  nextStep: Check whether the peer's rank ended first. If not, check the network path to it, which is the NIC (HCA) named and the peer's, their cables and switch ports, and on RoCE the GID index. NVLink is not involved.

# A port may be unused by design, and says nothing about NVLink. So these two blame no tray, and
# excuse no slow table, as a SetupError would.
- name: nic-port
  kind: NotTested
  message: An InfiniBand or RoCE port is down or slow.
  nextStep: Check the port's cable, transceivers and switch port, and read its errors with mlxlink -d DEVICE -c. If it is Initializing, check the subnet manager. If the port is unused by design, leave it out of the output. NVLink is not involved.

- name: nic-link
  kind: NotTested
  message: A NIC's link is down or unsound.
  nextStep: Reseat and clean the cable and the transceivers at both ends, and check the switch port. Clear the counters with mlxlink --pc and read them again under load. If the fault returns, replace the cable or the transceiver. NVLink is not involved.

- name: nic-link-unread
  kind: NotTested
  explainsNothing: true
  message: A NIC's link was not checked.
  nextStep: Run mlxlink as root, with a device that ibv_devices or mst status lists.

- name: no-subnet-manager
  kind: NotTested
  message: No subnet manager has brought up the InfiniBand ports.
  nextStep: Check with sminfo that a subnet manager (opensm, UFM or a switch's own) runs and reaches these ports. Where a port is Down, check its cable and switch port.

- name: perftest-no-gpudirect
  kind: SetupError
  message: The NIC could not register GPU memory, so GPUDirect RDMA is not set up.
  nextStep: Load nvidia-peermem, or use DMA-BUF with --use_cuda_dmabuf and the open kernel driver. Check that ulimit -l is unlimited.

- name: perftest-gpu-blocked
  kind: SetupError
  message: The NIC could not reach GPU memory, usually because PCIe's ACS or the IOMMU blocks GPUDirect RDMA.
  nextStep: Run again without --use_cuda. If that works, turn ACS off on both hosts (lspci -vvv shows it as ACSCtl), or in a virtual machine turn ATS on.

- name: perftest-no-cuda
  kind: SetupError
  message: This perftest was built without support for GPU memory.
  nextStep: Build perftest with CUDA to test GPUDirect RDMA, or leave out --use_cuda.

- name: perftest-no-device
  kind: SetupError
  message: The RDMA device was not found.
  nextStep: Give -d a device that ibv_devices lists. If it lists none, check the NIC's driver, and that the container has /dev/infiniband.

- name: perftest-no-peer
  kind: Crash
  message: The server and the client of a test did not connect, or one of them ended early.
  nextStep: Read the other side's output. Start the server first, with the same version and options, and check the address, the TCP port and firewalls, and on RoCE the GID index.

- name: contained-error
  keywords: [error_contained, peer gpu memory]
  pattern: '(?P<error>CUDA_ERROR_CONTAINED)|Invalid access of peer GPU memory over nvlink'
  kind: Crash
  message: CUDA contained an error in an access to a peer's memory, which a peer that died also causes.
  nextStep: Look for a rank that ended earlier, and for Xid errors in the nodes' kernel logs. Then run again.

- name: peer-unreachable
  keywords: [socketstartconnect, socketpollconnect, connect to]
  pattern: '(?:NCCL WARN |^)(?:socket(?:Start|Poll)Connect|(?:Net ?: )?Connect to \S{1,80} failed)'
  kind: Crash
  message: A rank could not connect to another over TCP.
  nextStep: Check whether that rank ended first. If not, set NCCL_SOCKET_IFNAME to a network that joins all hosts, and check firewalls and network policies.

- name: peer-went-away
  keywords: [closed by, reset by, process exited]
  pattern: 'Connection (?:closed|reset) by (?:remote )?peer|remote process exited'
  kind: Crash
  message: A rank lost its connection to another, which had probably ended.
  nextStep: Find the rank that ended first in the job's log, and run again.

- name: deepep-timeout
  keywords: ['deepep ']
  pattern: 'DeepEP (?:timeout (?:check failed|for )|\w{1,16} [\w ]{0,32}timeout|error: (?:CPU recv )?timeout)'
  kind: Crash
  message: DeepEP waited for a peer that did not arrive. The ranks that say so are those that waited.
  nextStep: Find the rank that does not say so, and what it was doing, such as compiling a kernel or crashing. If every rank says so, check the RDMA network and NVSHMEM's settings.

- name: watchdog-stuck
  keywords: [watchdog got stuck, heartbeat monitor timed out]
  pattern: 'ProcessGroupNCCL.s watchdog got stuck for \d|Heartbeat monitor timed out! '
  kind: Crash
  message: PyTorch's watchdog was itself stuck, in a call of CUDA or NCCL that did not return, or behind Python's GIL.
  nextStep: Take that rank's stack with py-spy dump --native, and give commval diagnose its node's kernel log too. If only one rank says this, start with its GPU.

- name: engine-timeout
  keywords: [watchdog timeout (, rpc call to]
  pattern: '[Ww]atchdog timeout \(self\.watchdog_timeout=|RPC call to \w{1,40} timed out'
  kind: Crash
  message: The inference engine gave up on a step that did not end. The process that says so may only have waited.
  nextStep: Find the rank whose log ends first, and take its stack with py-spy dump. A RAS report, taken while it hangs, lets commval diagnose name the rank that is behind.

- name: test-timeout
  keywords: [test timeout]
  pattern: 'Test timeout \('
  kind: Crash
  message: A collective timed out. The ranks that say so are those that waited.
  nextStep: Run commval on the same nodes, which names the rank that falls behind.

- name: collective-timeout
  keywords: [watchdog caught]
  pattern: 'Watchdog caught collective operation timeout'
  kind: Crash
  message: The files do not show which rank the job waited for. The ranks that time out are those that waited.
  nextStep: Give commval diagnose every rank's log and flight-recorder dump. PyTorch writes dumps on a timeout with TORCH_FR_BUFFER_SIZE=2000 and TORCH_NCCL_DUMP_ON_TIMEOUT=1, to TORCH_FR_DUMP_TEMP_FILE and the rank. The job's own code is a likelier cause than the hardware.

- name: pod-not-started
  kind: SetupError
  message: Not all of the job's pods have started, and its ranks wait for the rest.
  nextStep: See why with kubectl describe pod.

- name: pod-out-of-memory
  kind: SetupError
  message: A container of the job was killed for using too much memory.
  nextStep: Give the pods more memory, or load fewer batches ahead.

# The rows down to no-hang, and two above, are the reasons of commval/judge/hangs/.
- name: rank-raised
  kind: Crash
  inJob: true
  message: The job ended on an exception of its own.
  nextStep: Read that rank's traceback, and mend what it names in the job's code, its input or its storage. The other ranks' errors follow from it.

- name: deadlock
  kind: Crash
  inJob: true
  message: Ranks wait for each other in different calls, which is a bug in the job.
  nextStep: Find where the job's code lets this rank skip a call or make another. Every rank of a group must call the same collective in the same order, and every send needs its receive.

- name: rank-killed
  kind: Crash
  message: A rank was killed, which usually means that its pod or host ran out of memory.
  nextStep: Look for OOMKilled in kubectl describe pod, or for oom-kill in the node's kernel log, and give the job more memory. If neither is there, find who else killed it.

- name: rank-died
  kind: Crash
  message: A rank died, for a reason that does not tell the job from the hardware.
  nextStep: Read the end of that rank's log, and give commval diagnose its node's kernel log too. If it is the same node each time, test the node.

- name: gpu-stopped
  kind: Crash
  message: A GPU stopped working through its queue. A kernel of the job that faults or never ends does that, and so does a failed GPU.
  nextStep: Look for a CUDA error in that rank's log, and give commval diagnose its node's kernel log too. If neither has an error, run the job with CUDA_LAUNCH_BLOCKING=1 to find the kernel in its code, and test the node.

- name: rank-silent
  kind: Crash
  message: The job waited for a rank that says nothing. It was busy in the job's own code, frozen or dead.
  nextStep: Read the end of that rank's log. If it still runs, take its stack with py-spy dump, and look for work that only it does, such as data loading or a checkpoint. If it is gone, give commval diagnose its node's kernel log too.

- name: rank-late
  kind: Crash
  message: The job waited for a rank that was in no collective. That is usually the job's own code, such as data loading, a checkpoint or compiling.
  nextStep: Take that rank's stack with py-spy dump, or read the job's code after its last call. If the same node is late in other jobs too, test the node.

- name: all-arrived
  kind: Crash
  message: Every rank of a group made the same call, and none finished it. One of their GPUs is busy with earlier work, or the transfer has stalled.
  nextStep: Give commval diagnose these ranks' kernel logs too, and test their nodes. With TORCH_NCCL_ENABLE_TIMING=1, the next flight-recorder dumps show which GPU never began the call.

- name: no-hang
  kind: NotTested
  message: The files show no rank that holds the others up.
  nextStep: If the job is stuck all the same, take new flight-recorder dumps or a RAS report now, and its ranks' stacks with py-spy dump. No hardware was tested.

- name: smi-unread
  keywords: ['err! ', inforom is, unknown error, ' not found', ': timeout']
  pattern: '\|(?: {0,30}(?:N/A|/|P\d\d?|\d{1,6}(?:[%CW]|MiB))){0,5} {0,40}ERR! [^|]{0,60}\||WARNING: infoROM is corrupted at gpu|(?:GPU Recovery Action|HW [\w ]{0,12}Slowdown|[SD]RAM Uncorrectable[\w -]{0,20}|Remapped Rows|Pending|Remapping Failure Occurred|Reset Required|Clocks (?:Event|Throttle) Reasons|ECC Errors) {1,60}: \[?(?:Unknown Error|(?:Function )?Not Found|Timeout)'
  kind: NotTested
  explainsNothing: true
  message: nvidia-smi could not read a GPU's state.
  nextStep: Look for Xids in the node's kernel log. Reset the GPU or reboot, and run nvidia-smi -q again.

- name: dcgm-not-run
  keywords: ['error: unable to', 'error: diagnostic c', health watches not, error updating the]
  pattern: 'Error: (?:[Uu]nable to (?:connect to host engine|start an embedded host engine|initialize DCGM|complete diagnostic|(?:check|get) health watches|retrieve NvLink link|retreive latest value|add (?:a|watch for) nvlink|get chip architecture)|Diagnostic (?:could not be run|can only be performed)|Health watches not enabled)|Error Updating the nvlink error count'
  kind: NotTested
  explainsNothing: true
  message: dcgmi could not run its check.
  nextStep: Mend what it names, and run it again. It needs nv-hostengine, and health -c needs health -s a first.

# Exit code 1 is left out, since grep gives it on every healthy host that is searched for Xids.
- name: host-gave-no-answer
  keywords: [pdsh@, 'clush: ']
  pattern: '(?:pdsh@\S{1,253}|clush): \S{1,900}(?: \(\d{1,6}\))?: (?:command timeout|connect\b|(?:\w{1,16} )?(?:killed by signal \d+|exited with exit code (?!1\b)\d+))'
  kind: NotTested
  explainsNothing: true
  message: A command did not succeed on every host, so the file may lack a host's fault.
  nextStep: Run it again on the hosts named. If nvidia-smi hangs on one, analyze its kernel log.

# The status readers take these lines first, so here they were not understood, and may hide a fault.
- name: status-not-read
  keywords: ['link ', '"nvbandwidth"', '"nccl_version"', '"connections"', nvlink error counts, '"dcgm ', 'state ', 'summary ', ': degraded', ': true', 'status ', incorrect configuration, partition assigned, <nvidia_smi_log>, fabric.state, nvsmi log, <inactive>, links are inactive, 'gpuid ', 'domain state: ', overall health, '| diagnostic', ': yes', ': active', recovery action, uncorrect, _recovery_action, _pending>, remapped_row, reset_, _reasons., _reason_hw_, retired_pages., ' x ', "ca '", 'state:', status opcode, physical ber, '#iterations', create ib resources, socket connection, completion with error]
  pattern: '\b(?:State +: (?:Not Started|In Progress|Unknown Error)|Summary +: (?:Unhealthy|Limited Capacity)|Bandwidth +: Degraded|(?:Recovery(?: in progress)?|Route Unhealthy) +: True|Incorrect Configuration +: (?!None|False|N/A|Not Supp)|Partition Assigned +: False|Status +: (?:NVML_ERROR|Insufficient Res|Timeout|Unknown Error|(?:System is n|N)ot [Rr]eady|Not Found|In use by|Invalid |GPU is lost))|<nvidia_smi_log>|, fabric\.state|fabric\.state, |=NVSMI LOG=|Link \d\d?: (?:<inactive>|[\d.]+ GB/s|[\w ]{1,30} (?:Errors|BER): )|"(?:nvbandwidth|nccl_version|Overall Health|DCGM (?:GPU )?Diagnostic)" ?:|"connections" ?: ?\{\s*(?:$|"0")|"NVLINK Error Counts"|all links are inActive|gpuId \d{1,3}:$|Domain State: (?!UP)|\| (?:Overall Health|Diagnostic) {1,40}\||(?:Reset Re\w{6,9}|Pending|Page Blacklist|Failure Occurred|Unrepairable Memory|SRAM Threshold Exceeded) {1,60}: Yes|HW [\w ]{0,12}Slowdown {1,60}: Active|GPU Recovery Action {1,60}: (?!None|N/A)|[SD]RAM Uncorrectable[\w -]{1,60}: [1-9]|<(?:gpu_recovery_action>(?!None|N/A)|(?:\w{1,16}_pending|remapped_row_failure|reset_required|drain_and_reset_recommended)>Yes|clocks_\w{1,8}_reason_hw_\w{1,24}>Active|[sd]ram_uncorrectable\w{0,8}>[1-9])|(?:^|, ?|--query-[a-z-]{1,16}[= ])(?:gpu_recovery_action|ecc\.errors\.uncorrected\.volatile|reset_status\.|remapped_rows\.(?:pending|failure)|retired_pages\.pending|clocks_\w{1,8}_reasons\.(?:hw_|active))|\bGPU\d\d?(?:\s{1,9}(?:NV\d\d?|SYS|NODE|PHB|PXB|PIX)){0,32}\s{1,9}X\s{1,9}(?:NV\d\d?|SYS|NODE|PHB|PXB|PIX)\b|\bCA ''(?:mlx|ib|roce|bnxt|hfi)\w{1,32}''$|\b(?:Physical|phys) state:\s{1,9}(?!\s|(?:5: )?LinkUp)|(?:(?<![A-Za-z\]] )|(?<=[Pp]ort ))State(?:: (?:Down|Initializing)$| {10,60}: (?:Polling|Down|Disable|Physical LinkUp|Close port)\b)|\bstate:\s{1,24}PORT_(?!ACTIVE)|(?:Status Opcode|Physical BER) {1,60}: \d|#bytes\s{1,16}#iterations|Couldn.t create IB resources|Unable to init the socket connection|Completion with error at '
  kind: NotTested
  message: The file holds status in a form that commval does not read.
  nextStep: Give the tool's whole text, without -x or --format, and with nothing before each line but its host's name and a colon.
