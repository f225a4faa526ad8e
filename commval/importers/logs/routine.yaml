# Lines of the driver's and its services' logs that show no fault. A file that holds only these is
# recognised, and proves nothing. `note` is shown with the first such line. `clears` names
# signatures that an earlier line of the same host no longer stands for. The first match decides.

- keywords: [sxid (, non-fatal error]
  pattern: 'SXid \(PCI:[^)]{1,20}\): \d{1,6}, (?:Non-?fatal|Severity 0)|detected NVSwitch non-fatal error'
  note: An NVSwitch logged a non-fatal error, which is no reason to drain a node

- keywords: [sxid (]
  pattern: 'SXid \(PCI:'

# DCGM says so wherever IMEX is not needed, or runs only during a job.
- keywords: [imex daemon status, imex domain status]
  pattern: 'IMEX (?:daemon|domain) status is'
  note: DCGM finds IMEX not ready, which is normal on a node without a multi-node job

- keywords: [successfully configured all]
  pattern: 'Successfully configured all the available'
  clears: [fabric-manager-version, fabric-manager-no-switch, fabric-manager-failed, switch-training]

- keywords: [nvidia fabric manager service]
  pattern: 'Started (?:\S{1,40} - )?NVIDIA fabric manager service'
  clears: [fabric-manager-failed]

- keywords: [connection established to]
  pattern: 'Connection established to (?:all nodes|node .{0,120}times connected: (?:[2-9]|\d\d))'
  clears: [imex-node-lost, imex-config]

- keywords: ['[error] [tid']
  pattern: '\[ERROR\] \[tid \d'
  note: The fabric manager or IMEX logged an error that commval does not know

- keywords: ['] [tid ', fabricmanager, nvidia-imex]
  pattern: '\[(?:INFO|WARNING)\] \[tid \d|(?:nv-fabricmanager|nvidia-imex)\[\d'
