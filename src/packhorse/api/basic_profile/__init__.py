"""The HPC Basic Profile: the Open Grid Forum's Basic Execution Service (BES), over SOAP 1.1."""
