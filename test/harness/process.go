package harness

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const (
	stopTimeout = time.Minute
	tailLines   = 40
)

// Process is a running or finished program whose output goes to files in the cluster's folder.
type Process struct {
	Name string

	cmd            *exec.Cmd
	stdout, stderr string
	done           chan struct{}
}

// Result is what a finished program left behind. ExitCode is -1 if a signal ended it.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

func (r Result) String() string {
	return fmt.Sprintf("exit code %d\nstdout:\n%s\nstderr:\n%s", r.ExitCode, r.Stdout, r.Stderr)
}

// StartProcess runs cmd until it exits, the cluster closes or this process dies.
func (c *Cluster) StartProcess(name string, cmd *exec.Cmd) (*Process, error) {
	stdout, err := os.CreateTemp(c.Dir, name+"-*.out")
	if err != nil {
		return nil, err
	}
	defer stdout.Close()
	stderr, err := os.Create(strings.TrimSuffix(stdout.Name(), ".out") + ".log")
	if err != nil {
		return nil, err
	}
	defer stderr.Close()

	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = stdout, stderr, dieWithParent()
	p := &Process{Name: name, cmd: cmd, stdout: stdout.Name(), stderr: stderr.Name(), done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The death signal follows the thread that forked, so that thread must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.done)
		started <- cmd.Start()
		_ = cmd.Wait() // ProcessState holds the outcome.
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	c.onClose(p.Kill)
	return p, nil
}

// startServer saves CPU time, which is what limits the tests: the server collects garbage seldom, and has one thread,
// which spares it the spinning of idle ones. Tests run side by side, and so still fill every core.
func (c *Cluster) startServer(name string, cmd *exec.Cmd) (*Process, error) {
	if !c.options.Realistic {
		cmd.Env = append(cmd.Environ(), "GOGC=400", "GOMEMLIMIT=500MiB", "GOMAXPROCS=1")
	}
	return c.StartProcess(name, cmd)
}

// PID returns the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends sig without waiting for its effect.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Exited reports whether the program has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// WhileRunning returns a context that ends when the program does, so that nothing waits for it in vain.
func (p *Process) WhileRunning(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		select {
		case <-p.done:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// Wait returns once the program has ended by itself.
func (p *Process) Wait(ctx context.Context) (Result, error) {
	select {
	case <-p.done:
		return Result{Stdout: p.Stdout(), Stderr: p.Logs(), ExitCode: p.cmd.ProcessState.ExitCode()}, nil
	case <-ctx.Done():
		return Result{}, fmt.Errorf("%s is still running: %w", p.Name, ctx.Err())
	}
}

// Stop sends SIGTERM and waits. It returns an error unless the program exits with 0.
func (p *Process) Stop() error {
	_ = p.Signal(syscall.SIGTERM) // It may have exited already.
	select {
	case <-p.done:
	case <-time.After(stopTimeout):
		p.Kill()
		return fmt.Errorf("%s ignored SIGTERM for %s", p.Name, stopTimeout)
	}
	if !p.cmd.ProcessState.Success() {
		return fmt.Errorf("%s ended with %s", p.Name, p.cmd.ProcessState)
	}
	return nil
}

// Kill sends SIGKILL and waits.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have exited already.
	<-p.done
}

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return readLog(p.stdout) }

// Logs returns the standard error so far.
func (p *Process) Logs() string { return readLog(p.stderr) }

// Tail returns the last lines of Logs under a heading.
func (p *Process) Tail() string {
	lines := strings.Split(strings.TrimSpace(p.Logs()), "\n")
	return fmt.Sprintf("--- end of the log of %s ---\n%s", p.Name, strings.Join(lines[max(0, len(lines)-tailLines):], "\n"))
}

func readLog(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// waitReady polls ready, and gives up at once if the program exits.
func (p *Process) waitReady(ctx context.Context, ready func(context.Context) error) error {
	err := Poll(ctx, Timeout, func(ctx context.Context) error {
		if p.Exited() {
			return Permanent(errors.New("it exited"))
		}
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		return ready(ctx)
	})
	if err != nil {
		p.Kill()
		return fmt.Errorf("%s did not become ready: %w\n%s", p.Name, err, p.Tail())
	}
	return nil
}

// FreePort returns a loopback port that was free a moment ago.
func FreePort() (int, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, err
	}
	return int(listener.Addr().(*net.TCPAddr).AddrPort().Port()), listener.Close()
}

// retryTakenPort calls start again when another process took its port first.
func retryTakenPort(start func() error) error {
	err := start()
	for attempt := 0; attempt < 5 && err != nil && strings.Contains(err.Error(), syscall.EADDRINUSE.Error()); attempt++ {
		time.Sleep(time.Second)
		err = start()
	}
	return err
}
