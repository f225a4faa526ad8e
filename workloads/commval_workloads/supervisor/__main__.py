from commval_workloads.supervisor.launcher import main

main()
