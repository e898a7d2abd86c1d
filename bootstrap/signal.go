package bootstrap

// A Signal tells a loop that there is work. Notices that arrive while it is busy count as one.
type Signal chan struct{}

// NewSignal makes a Signal with no notice pending.
func NewSignal() Signal { return make(Signal, 1) }

// Notify never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}
