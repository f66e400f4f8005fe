"""What the families are built from: attention, rotary positions and checks of inputs."""
