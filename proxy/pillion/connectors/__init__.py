"""Each connector reaches one kind of system. It is told what to send and how long to wait, and judges nothing."""
