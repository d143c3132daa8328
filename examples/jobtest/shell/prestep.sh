set -e
for node in ${DIAG_NODELIST//,/ }; do
    job add $DIAG_RUNSTEP_JOBID /requirednodes:$node hostname
done
