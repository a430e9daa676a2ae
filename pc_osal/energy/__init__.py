"""Free energy and the EB-OSAL losses, as pure tensor functions."""
