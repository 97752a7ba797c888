"""What both training loops use: the run's folder, epochs, optimisers and schedules."""
