"""What an admin runs: status, doctor, backup, forget and retention."""
