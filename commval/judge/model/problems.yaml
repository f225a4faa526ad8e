# The words of every finding, by its kind. A check gives a row's name and the values of its slots.
#
# Any row may use {who} and {gpus} for the GPUs that show the fault, {nodes}, {nics} and {links},
# {measured}, {expected}, {unit}, {source} and {deficit}, {pull} and {mend_nic} for advice that fits
# the suspects, and any phrase. A list is written "a, b and c", and {count:link} "2 links".
DataCorruption:
  wrong-data:
    message: "{subject}: {count:wrong value}, the first {where:,}."
    nextStep: "{pull}"
  wrong-data-untraced:
    message: "{subject}: {count:wrong value}, the first {where:,}."
    nextStep: Keep jobs off this group. Run mnnvl-bandwidth on it, which checks each GPU pair on its own, and look for Xid errors in the nodes' kernel logs.

GpuFault:
  remap-failed:
    message: "{who} has a bad row of memory that it failed to remap."
    nextStep: &replace Drain the node and have the tray replaced, since no reset mends this.
  unrepairable-memory:
    message: "{who} has memory that is beyond repair, by the driver's own limits."
    nextStep: *replace
  memory-errors:
    message: "{who} had uncorrectable memory errors during the run."
    nextStep: &diagnose Drain the node and reset the GPU, or reboot. Run dcgmi diag -r 3 there before it takes jobs. If the errors return, have the tray replaced.
  earlier-memory-errors:
    message: "{who} has had uncorrectable memory errors since its driver was loaded."
    nextStep: *diagnose
  remap-pending: &reset
    message: "{who} awaits a reset, to remap bad memory."
    nextStep: Drain the node and reset the GPU (nvidia-smi -r), or reboot. Then test it again. The cause is an Xid in the kernel log of this node or of a peer.
    remedy: reset
  repair-pending:
    <<: *reset
    message: "{who} awaits a reset, to repair a memory channel or a TPC."
  awaits-reset: &awaits
    <<: *reset
    message: "{who} awaits a reset: the driver's recovery action is {action}."
  awaits-reboot:
    <<: *awaits
    nextStep: Drain the node and reboot it, as a reset of the GPU is not enough. Then test it again.
  many-await-reset:
    message: "{who} await a reset: the driver's recovery action is {action}."
    nextStep: Pull no tray. Look for the first Xid in the nodes' kernel logs, and read the fabric manager's log. Then reset the GPUs or reboot the nodes, and test them again.
  wrong-products:
    message: "{who} silently computed {count:wrong matrix product} under heat."
    nextStep: "{pull}"
  overheated: &cooling
    message: "Heat slowed down {gpus}: at {celsius} °C and {clock} MHz, matrix products ran at {tflops} TFLOP/s, where the group's median is {usual}."
    nextStep: "{check_cooling}"
    remedy: facilities
  hw-thermal:
    <<: *cooling
    message: Heat set off a hardware slowdown of {held}.
  power-brake: &power
    message: The power brake slowed down {held}.
    nextStep: "Check the power of {hosts} before pulling anything: supplies or power shelves, cables or bus bar, and the BMC's event log. Test it again once the slowdown is gone."
    remedy: facilities
  hw-slowdown:
    <<: *power
    message: A hardware slowdown, as from too high a power draw, held back {held}.

LinkDown:
  links-down:
    message: "{who} has {active} of its {full} NVLinks active.{down}"
    nextStep: "{pull}"
  shared-links-down:
    message: "{who} lost links together, which points to a switch that they share.{down}"
    nextStep: "{pull}"
  all-short-of-links:
    message: Every GPU is short of {count:link} of {full}, which points to a switch that they share.{down}
    nextStep: "{pull}"
  slow-links:
    message: "{who} {verb} NVLinks at {rate} GB/s, under the nominal {nominal}: {links}."
    nextStep: "{pull}"

LinkErrors:
  link-errors:
    message: "{who} had NVLink errors during the run: {errors}."
    nextStep: "{pull}"
  bit-errors:
    message: "{who} showed NVLink bit-error rates that DCGM fails (effective over 1e-12, symbol over 0): {errors}."
    nextStep: "{pull}"

FabricUnhealthy:
  unhealthy-fabric:
    message: "{who} reports an unhealthy fabric: {flags}."
    nextStep: Read the fabric manager's log. {pull}
  shared-unhealthy-fabric:
    message: "{who} {verb} an unhealthy fabric: {flags}."
    nextStep: "{check_switches}"

Hang:
  stalled:
    message: "{culprits} stalled{where}: {said}"
    nextStep: "{pull}"
  transfer-stalled:
    message: "A transfer stalled{where}: {said}"
    nextStep: Look for Xid errors in the nodes' kernel logs and the fabric manager's log, and run again.

TransportFallback:
  fallback:
    message: "{path_taken}."
    nextStep: Check that nvidia-smi -q shows fabric state Completed and one clique on every node, that nvidia-imex is connected, and the fabric manager's log.

LowBandwidth:
  under-bound:
    message: "{title} reached {measured} GB/s, below {expected} GB/s ({source})."
    nextStep: "{slow_group}"
  slow-part:
    message: "{subject}: {measured} GB/s, {deficit:.1%} below the {expected} GB/s of {source}.{how}"
    nextStep: "{pull}"
  slow-to-host: &slow-to-host
    message: "{who} reached {measured} GB/s{link} in {title}, below {expected} GB/s ({source})."
    nextStep: "{check_host}"
    reproduce: nvbandwidth -t host_to_device_memcpy_ce device_to_host_memcpy_ce
  degraded-host-link:
    <<: *slow-to-host
    nextStep: "{pull}"

HighLatency:
  over-bound:
    message: "{title} took {measured} µs, above {expected} µs ({source})."
    nextStep: Check the hosts' CPU load, limits and pinning before the fabric. {slow_group}

MissingNodes:
  absent-nodes:
    message: No rank reported from {hosts}.
    nextStep: Check that the node is up and that its worker started, and run again.

SetupError:
  bound-over-link-rate:
    message: "{title} is held to {asked}, which links of {rate} GB/s cannot meet."
    nextStep: &correct-it Correct that bound, and run again. Bandwidth is in GB/s, one way, and time in µs.
  bound-too-short:
    message: "{title} is held to {asked}, which no call between GPUs can meet."
    nextStep: *correct-it
  bound-of-a-rack:
    message: "{title} reached {gbps} GB/s on a part of its rack, and is held to {asked}, which may be a whole rack's figure."
    nextStep: Test the whole rack, or give the figure as a baseline, which names its number of ranks.
  other-version:
    message: The evidence has version {found}, not {wanted}.
    nextStep: Use the same commval release for the operator and the workloads image.
  foreign-nodes:
    message: The evidence names {hosts}, outside this group, so none of it is used.
    nextStep: Check that the workers ran on the planned nodes and know their nodes' names.
  unplanned-ranks:
    message: The evidence's ranks are not those planned, 0 to {last}.
    nextStep: Check the hostfile's slots against the ranks for each node.
  uneven-ranks:
    message: Each node should have {count:rank}, but {found}.
    nextStep: Check that every node offers all its GPUs, and the hostfile's slots.
  mixed-versions:
    message: "The nodes run different {software} versions: {spread:;}."
    nextStep: Bring all the nodes to one version, and run again.
  several-domains:
    message: The nodes belong to {count} different NVLink domains.
    nextStep: &one-clique "Group only the nodes of one clique, or test over the network with groupBy: all."
  no-domain:
    message: The nodes belong to no multi-node NVLink domain.
    nextStep: *one-clique
  fabric-unmanaged:
    message: The links and fabric of {gpus} were not judged, as the fabric manager is not connected or has assigned no partition.
    nextStep: Check that the fabric manager runs and that the rack has its NVLink partitions, and read it again.
  no-nvlink:
    message: No GPU has an active NVLink.
    nextStep: Check that NVLink is fitted and enabled, and that the fabric manager runs.
  started-late:
    message: "{state} on {gpus} when the run began, so its speed says nothing about the hardware."
    nextStep: Run again, now that the GPUs are ready. After a boot, give them a few minutes.
  recover-imex-domain:
    message: The driver's recovery action is recover-imex-domain on {gpus}.
    nextStep: Stop the jobs of the IMEX domain, restart nvidia-imex on its nodes, and run again.
  mistake:
    message: "{seen}"
    nextStep: Mend what the message names and run again.
  worker-lost:
    message: "{seen}"
    nextStep: Find out why the pod or host went away (eviction, memory, a reboot), and run again.
  stalled-before-transfer:
    message: "The run stalled while no data was moving{where}: {seen}"
    nextStep: Check that the nodes reach each other over the pod network, and the IMEX and NCCL settings.
  fallback-on-one-gpu:
    message: "{path_taken}, because the ranks share a GPU."
    nextStep: Give each rank a GPU of its own to test NVLink.
  fallback-by-setting:
    message: "{path_taken}, because of {settings}."
    nextStep: Remove that setting from env, your shell, the image or nccl.conf.
  fallback-in-old-nccl:
    message: "{path_taken}, because NCCL is older than {version}."
    nextStep: Use an image with NCCL {version} or newer.
  fallback-without-nvlink:
    message: "{path_taken}, because these GPUs report no NVLink."
    nextStep: Test machines that have NVLink.
  no-rdma:
    message: "{title} ran over TCP sockets, so the RDMA network was not tested."
    nextStep: "{advice}"
  nics-bypassed:
    message: "{workload} ran over {transports}, so the RDMA NICs were not tested."
    nextStep: "{advice}"
  no-gpudirect:
    message: "{staged} had no GPUDirect RDMA, unlike the rest, and fell short."
    nextStep: Check nvidia-peermem or DMA-BUF there, and NCCL_NET_GDR_LEVEL.

Crash:
  crash:
    message: "{culprits} failed{where}, with no sign of a hardware fault: {said}"
    nextStep: Read the log excerpt, look in the node's kernel log, and run again. {report_a_bug}
  unknown-failure:
    message: "{culprits} failed{where}, for a reason that commval does not know: {said}"
    nextStep: That neither shows nor rules out a hardware fault. Look for the first error in the job's log, and for Xids in the nodes' kernel logs. To test the hardware, run commval on the same nodes.
  command-failed:
    message: The command {command} {failure}.
    nextStep: "{read_its_output}"

NotTested:
  gap:
    message: "{said}"
    nextStep: Run it again.
  out-of-time:
    message: "Time ran out{where}: {said}"
    nextStep: Raise timeouts.run, or choose fewer cases.
  no-test:
    message: The file shows no fault, but it holds no test that commval can judge.
    nextStep: Run commval, nccl-tests or nvbandwidth on these nodes.
  no-ranks:
    message: The evidence does not say which ranks took part.
    nextStep: &again Run again. {report_a_bug}
  unreported:
    message: "{count:planned case} reported nothing: {titles}."
    nextStep: *again
  unfinished:
    message: The run did not reach its end, so its evidence may be incomplete.
    nextStep: *again
  nothing-applies:
    message: None of the cases applies to this group, so no data moved.
    nextStep: Choose workloads that fit the group.
  unsupported:
    message: "{count:case} of {types} could not run: {said}"
    nextStep: Provide what is missing, or leave these cases out of the spec.
  unchecked:
    message: "The data of {count:case} was not checked: {titles}."
    nextStep: Run again with the data check on; for nccl-tests that is -c 1.
  path-unproven:
    message: NCCL's log did not show which path or algorithm it used.
    nextStep: Check that the ranks can write to /tmp, and remove any NCCL_DEBUG_* settings.
  nvml-failed:
    message: "NVML could not be read on {unread}: {said}"
    nextStep: Check that nvidia-smi works in the workers' containers.
  nvml-unread:
    message: NVML was not read {when} the workloads on every GPU.
    nextStep: *again
  gpus-unseen:
    message: "Each node should show {count:GPU}, but NVML listed {found}."
    nextStep: Look for a lost GPU with nvidia-smi and dmesg on the node. If it lists them all there, the reader is not given every GPU, so check the chart's passive values. If the node has fewer by design, or MIG devices are counted as its GPUs, set gpusPerNode.
  still-starting:
    message: The links and fabric of {gpus} were not judged, as they may still be coming up.
    nextStep: Read it again 15 minutes after the boot. If it has still not joined the fabric, read the fabric manager's log, and run the quick profile once the node is idle.
  under-mig:
    message: The links and fabric of {gpus} were not judged, as MIG mode may have turned them off.
    nextStep: To judge them, turn MIG off on the node.
  links-unlisted:
    message: NVML listed no NVLinks for {gpus}, so none was checked.
    nextStep: Run nvidia-smi nvlink --status there.
  drain-p2p:
    message: The driver's recovery action is drain-p2p on {gpus}.
    nextStep: Stop every process that uses these GPUs, so that the driver can finish its change to the fabric. Then run again.
  slowdown-once:
    message: One reading of {gpus} shows a hardware slowdown without a reason. That may be a fault, or only a change of clocks.
    nextStep: Run again. If it shows again, check the power supply and the cooling.
  products-wrong-everywhere:
    message: Matrix products were wrong on {who}. So many GPUs do not fail at once, so this is not held against the hardware.
    nextStep: Look for a setting or library that changes cuBLAS's sums. {report_a_bug}
  pairs-untested:
    message: "Not every GPU pair was tested: {reason}."
    nextStep: Run it again to its end, with every pair.
  pairs-uneven:
    message: The GPU pairs differ so much in speed that a slow GPU would not stand out.
    nextStep: Look at the matrix. Behind NVSwitch all pairs are alike, so stop other jobs on these GPUs and run again; if it stays uneven, check the switches. Bridged cards differ by design.
  collapse:
    message: "Bandwidth collapses as messages grow: {title} reached {gbps} GB/s, after {peak} GB/s at {size}."
    nextStep: Healthy sweeps level off. Look for other traffic, and for errors and retransmissions on the links and NICs, and run again.
  no-bound:
    message: No threshold, baseline or floor applies to {title} or any other large transfer on {hardware}, so a slow group would look the same.
    nextStep: To judge it, {give_a_bound}
    remedy: bound
  baseline-required:
    message: "requireBaseline is set, and no threshold or baseline judges {count:headline case}: {titles}."
    nextStep: Add thresholds, or put {a_baseline} into the spec.
    remedy: bound
  shared-gpu:
    message: The ranks shared a GPU, so their speed says nothing about NVLink.
    nextStep: "{own_gpus}"
  threshold-unjudged:
    message: "A threshold of {workload} could not be judged: {reason}."
    nextStep: Remove that cause and run again, or take the threshold out of the spec.
  threshold-unused:
    message: "{workload} has a threshold for {bound}, which did not run."
    nextStep: &run-that-size Run that size, or take the threshold out of the spec.
  idle-bounds:
    message: "These bounds match nothing in any of the files, so they judged nothing: {options}."
    nextStep: Run that size and collective, or name ones that the files hold.
  idle-baselines:
    message: "These baselines match nothing that ran, so they judged nothing: {baselines}."
    nextStep: Correct their gpu, ranks, size and other fields, run those cases, or take them out.
  host-speeds-missing:
    message: "host-bandwidth could not be judged: not every GPU reported its speed."
    nextStep: "{report_a_bug}"
  host-threshold-unfit:
    message: "host-bandwidth could not be judged: its threshold is for a larger copy, or for a GPU that is not shared."
    nextStep: Take the threshold out of the spec.
  host-link-downgraded:
    message: "The link to the host ran under its maximum of {rate} GB/s on {gpus}: {title} reached {gbps} GB/s{link}. A setting or the slots' design may do that."
    nextStep: Check the PCIe settings of the BIOS and of any hypervisor, and compare LnkCap with LnkSta in lspci -vv. Then power-cycle the node. {host_threshold}
  host-copies-slow:
    message: "{title} was slow on {gpus}: {gbps} GB/s{link}, well below the {rate} GB/s {of}. That may be no fault, since nothing shows that a link is worse than it was built."
    nextStep: "{check_host}"
  nics-untested:
    message: "Not every NIC was tested: {reason}."
    nextStep: *again
  nics-missing:
    message: "Some GPUs had no NIC of their own, so not every NIC was tested: {short}."
    nextStep: Check with ibstat that the workers see all their NICs, and check NCCL_IB_HCA.
  only-slow-partners:
    message: Only slow partners were left for {unmet}.
    nextStep: Mend the slow NICs, and run again.
  port-rates-unread:
    message: The ports' rates could not be read, so a slow network would look the same.
    nextStep: Let the workers read /sys/class/infiniband, or give {title} a threshold.
  command-silent:
    message: The command {command} reported nothing.
    nextStep: *again
  command-cut:
    message: The command {command} printed more than is read, so part of its output was not judged.
    nextStep: Have it print less, as of NCCL's log.
  command-partial:
    message: The command {command} printed no results for some nodes.
    nextStep: "{read_its_output}"
  command-threshold-unused:
    message: The command {command} has a threshold for {bound}, which it did not run.
    nextStep: *run-that-size

# Rows whose kind the check gives, and what is added to another row's {message} and {next_step}.
remarks:
  given: {message: "{finding.message}", nextStep: "{finding.next_step}"}
  known-cause: {message: "{meaning} {seen}", nextStep: "{advice}"}
  xid: {message: "{culprits} logged {xids:;}.", nextStep: "{advice}"}
  bad-nic: {message: "{lead} {nic} {symptom}.", nextStep: "{mend_nic}"}
  advised: {nextStep: "{advice}"}
  pull-it: {nextStep: "{pull}"}
  switch-xid: {message: "{message} That points to the switch side.", nextStep: "{pull} The GPUs that logged this need a reset afterwards."}
  in-a-pod:
    message: "{message} The output names only what looks like a pod, {pods}, and not its node."
    nextStep: Find the node that ran {pods}, with kubectl get pod -o wide. {next_step}
  over-a-network: {nextStep: "These hosts talk over the network, so look there before the GPUs: at the NICs' ports and cables, GPUDirect RDMA, NCCL's network plugin or libfabric and their settings, and other traffic. commval's network-bandwidth tests each NIC, and a run on each host alone tests its GPUs."}
  on-the-nics: {nextStep: "{mend_nic}"}
  from-command: {message: "{command}{where}: {message}"}
  drifted: {nextStep: "Speed fell as the run went on, so check the cooling. {next_step}"}
  drill: {nextStep: "This was a drill, so pull nothing. Otherwise the advice would be: {next_step}"}
  rehearsal: {nextStep: "This was a rehearsal on CPUs, so pull nothing. On GPUs the advice would be: {next_step}"}
  also: {message: "{message} Also: {other}"}
  other-cases: {message: "{message} {count:other case} fell short too."}
  echoed: {message: "{message} Errors that a failing peer also causes were seen."}
  echoed-on: {message: "{message} Errors that a failing peer also causes were seen on {hosts}."}
  maybe-a-neighbour:
    kind: NotTested
    message: "{message} Healthy GPUs show this while a neighbour reboots, so it is not held against the hardware."
    nextStep: Read it again in a few minutes. If it stays, read the fabric manager's log.
  source-unknown: {nextStep: "Pull no tray yet. Look for other Xids in every node's kernel log, and in the fabric manager's log, to find where the errors began."}
  then-broke: {message: "{message} The job then broke, as it does after such a fault."}
  only-under-heat: {message: "{message} It showed only under heat."}
  slowed-by-heat:
    <<: *cooling
    message: "{message} NVML shows GPUs of {hosts} slowed down by heat."
  maybe-no-fault:
    kind: NotTested
    message: "{message} That may be no fault, since {caveat}."
    nextStep: If this speed is expected here, {give_a_bound}
    remedy: bound
  slow-too: {message: "{message} Calls in {types} were slow too."}
  others-fast: {message: "{message} In the same run, {fast} met their bounds."}
  missed-loosely:
    kind: NotTested
    message: "{message} This is not held against the hardware, since {why}."
    nextStep: Pull nothing for this. Check the hosts' CPU load and pinning, and any NCCL settings, and run the same spec on another group. If this speed is expected here, {accept}.
    remedy: bound
  or-a-bound: {nextStep: "{next_step} If this speed is expected here, {accept}."}
  slow-in-own-kernels:
    kind: NotTested
    message: "{message} Only commval's own kernels were slow, so this is not held against the hardware."
    nextStep: Pull nothing for this. Check the hosts' CPU load and pinning, and run it again. If it recurs, run the `standard` profile on this group.
  only-own-kernels:
    kind: NotTested
    message: Only commval's own kernels failed, on the whole group, while NCCL and NVML were clean, so this is not held against the hardware. {message}
    nextStep: Run the same spec on another group. If it fails there too, report it to commval's maintainers with this report.
  only-a-library:
    kind: LibraryFault
    message: This showed only through {versions}{control}, so it is not held against the hardware. {message}
    nextStep: "Pull nothing for this. Run the same spec on another group: if it fails there too, try another version of {names}, or report it to its maintainers."
  followed: {message: "The failure followed {hosts} through trials on fewer nodes. {message}"}
  narrowed: {message: "Trials on fewer nodes narrowed the failure to {hosts}. {message}"}
  also-among: {message: "It also recurred among {hosts}. {message}"}
  followed-none: {message: "{message} It recurred, but only on nodes that also passed, so it follows none."}
  recurred: {message: "{message} It recurred on the whole group."}
  recurred-everywhere: {message: "{message} It recurred on every subset of the nodes that was tried."}
  only-at-full-size: {message: "{message} It shows only at full size: it recurred on the whole group, and {count:trial} on fewer nodes passed."}
  did-not-recur: {message: "{message} It did not recur when run again; the failure stands."}
  not-on-fewer: {message: "{message} It did not recur in {count:trial} on fewer nodes, so it shows only at full size or only now and then; the failure stands."}
  no-trials: {message: "{message} It could not be run again on fewer nodes."}

phrases:
  who: "{who}"
  pull-tray: Drain {nodes}, power-cycle and reseat it, and test it again with other trays. If the fault stays, have the tray replaced, and attach this report.
  pull-both: The ends cannot be told apart. Drain and reseat {nodes}, and test each with other trays. If the fault stays, have the cables and switches between them checked.
  pull-board: Drain {nodes}, power-cycle it and read the fabric manager's log. If the fault stays, have its baseboard checked, which holds {switch}. The GPUs are not at fault.
  its-switches: the NVSwitches
  check-far-end: Pull no compute tray yet. Check the NVLink switches at the far end of {links} and the cables to them, and the fabric manager's log. Then run the validation again. With your site's switchMap, commval names the switch tray. An HGX node has its switches on its own board.
  check-switch-tray: Pull no compute tray yet. Check the switch tray that your map gives for {links} ({switch}), the cables to it and the fabric manager's log. Then run the validation again.
  check-cartridge: Pull no compute tray yet. Only GPU {position} of each tray shows it, so check the cable cartridge that they share, then the NVLink switches and the fabric manager's log. Then run the validation again.
  check_switches: Pull no compute tray yet. Check the NVLink switches and the fabric manager's log, then run the validation again.
  slow_group: Pull no compute tray yet. Check the switches, the GPUs' clocks and temperatures, and the NCCL version and settings. Only mnnvl-bandwidth can single out a GPU, so see that it ran.
  check_cooling: "Check the cooling of {hosts}: coolant flow and temperature, or fans and airflow, and then the cold plate or heat sink. Test it again once it is cool."
  check_host: Check that the pod has CPUs and memory on each GPU's NUMA node, that nothing else loads the host's memory, and the IOMMU and PCIe settings. {host_threshold}
  host_threshold: If this speed is expected here, give the least that should pass as a threshold on host-bandwidth.
  check-network: Pull no tray yet. Check the network's switches and their ports' rates and errors, look for other traffic, and run network-bandwidth again.
  nic-pair: The ends cannot be told apart. Run network-bandwidth on {nodes} together with two more nodes, or check both cables and their switch ports.
  nics: "Check first whether these NICs share a switch. If not, for each: {check_nic}"
  one-nic: "Drain {nodes}. For {nics}: {check_nic}"
  check_nic: Reseat or swap its cable and transceivers, check its switch port, and check its PCIe link with lspci -vv. Then run network-bandwidth again. If the fault stays, have the NIC replaced.
  own_gpus: Give each rank a GPU of its own.
  own-gpus-and-machines: Give each rank a GPU of its own, on two machines or more.
  two-machines: Run it on two machines or more, and remove any NCCL_HOSTID.
  rdma-for-nics: Give the workers their RDMA devices and NCCL's network plugin, and remove any NCCL_NET=Socket or NCCL_IB_DISABLE=1.
  rdma-for-workers: Give the workers their RDMA devices in resources. To test TCP on purpose, set NCCL_NET=Socket in env.
  rdma-for-job: Give the job its RDMA devices and NCCL's network plugin. To test TCP on purpose, run it with NCCL_NET=Socket.
  give_a_bound: give the least that should pass as {bounds}, or use {a_baseline}.
  accept-by-threshold: give the slowest that should pass as the threshold {bounds}
  accept-by-baseline: run `commval baseline` on this report and give the spec only the entries of the slow cases
  pair-copies: the copy engine's pair copies
  large-nccl: NCCL's large transfers
  kernels-untimed: no healthy figure is published for commval's own kernels
  call-unpublished: no healthy figure is shipped for such a call
  library-varies: a library's speed depends on its version
  throttled-host: a host's CPU was throttled
  a_baseline: the output of `commval baseline` for a known-good run of the same shape
  read_its_output: Read its output in the launcher's log, or with `commval run --verbose`. If it only needs longer, raise its timeout.
  report_a_bug: If it recurs, report it to commval's maintainers with this report.
  control-passed: ", while commval's own {types} passed"
  which-are-down: " Down: {links}."
  seen-on: "{said} Seen on {culprits}."
  on-gpu: "on {gpu}"
  sent-wrong: "{who} sent data that arrived wrong"
  received-wrong: "{who} received wrong data"
  wrong-with-host: "{who} exchanged wrong data with its host's memory"
  wrong-between: Data arrived wrong between {ends}
  wrong-all-over: Data arrived wrong all over the group
  wrong-sums: Results that several ranks share in were wrong
  slow-gpu: "{who} is slow {doing}"
  slow-path: The path between {ends} is slow
  slow-with-some: Many GPUs are slow with some partners and fast with others
  slow-paths: At least {count} paths with no end in common are slow
  slow-between-nodes: The paths between nodes are slow
  slow-within-nodes: The paths within nodes are slow
  only-loaded: " It is slow only while all GPUs copy at once."
  measured-once: " It was measured only once."
  off-nvlink: "{title} ran {path}, not over NVLink"
  not-nvls: "{title} ran {algorithm}, although NVLS was forced"
  imex-missing: It is missing on {hosts}.
  none-joined: No GPU has joined the fabric on {hosts}.
  nvml-lost: NVML lost {gpus}.
  rail-fails: "Rail {rail} fails on {count:node} ({hosts}), which points to a switch or cable that they share. Worst:"
  nics-fail: "{count:NIC} of {where} fail. Worst:"
  rail-slow: All {count:,} NICs of rail {rail} are slow.
  nic-slow: "is slow {doing}: {measured} GB/s, {deficit:.0%} below the {expected} GB/s of {source}"
  port-down: has a port that is down{instead}
  port-slow: has a link of {rate} Gb/s, where its like have {nominal}{instead}
  port-errors: had link errors under load, which raised {gains}
  passed-over: ", so NCCL passed it over"
