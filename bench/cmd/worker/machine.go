package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"
)

var peerSDKs = []string{"github.com/dbos-inc/dbos-transact-golang", "github.com/restatedev/sdk-go", "go.temporal.io/sdk"}

// hardware describes the machine, and what the worker was built with.
func hardware(int) result {
	build, _ := debug.ReadBuildInfo()
	var sdks []string
	for _, module := range build.Deps {
		if slices.Contains(peerSDKs, module.Path) {
			sdks = append(sdks, module.Path+" "+module.Version)
		}
	}
	var info syscall.Sysinfo_t
	check(syscall.Sysinfo(&info))
	return result{
		"cpu":       procField("/proc/cpuinfo", "model name"),
		"cores":     runtime.NumCPU(),
		"memory_gb": float64(info.Totalram) * float64(info.Unit) / 1e9,
		"kernel":    strings.TrimSpace(string(must(os.ReadFile("/proc/sys/kernel/osrelease")))),
		"go":        runtime.Version(),
		"sdks":      strings.Join(sdks, ", "),
	}
}

const block = 4 << 10

// overwrite times a write and its fdatasync in a file that is already filled.
func overwrite(n int) result { return rawSync(n, n) }

// appendOnly times the same when each write grows the file.
func appendOnly(n int) result { return rawSync(n, 0) }

func rawSync(n, filled int) result { return percentiles(timeSyncs(scratch("raw"), n, filled)) }

// scratch returns the path of a file beside the data directory.
func scratch(name string) string { return filepath.Join(filepath.Dir(*dataDir), name) }

// timeSyncs times n writes of a block, each with its fdatasync, in a new file that first gets so many blocks.
func timeSyncs(path string, n, filled int) []time.Duration {
	f := must(os.Create(path))
	defer f.Close()
	for range filled {
		must(f.Write(make([]byte, block)))
	}
	check(f.Sync())
	content := []byte(text[:block])
	times := make([]time.Duration, n)
	for i := range times {
		start := time.Now()
		must(f.WriteAt(content, int64(i)*block))
		check(syscall.Fdatasync(int(f.Fd())))
		times[i] = time.Since(start)
	}
	return times
}

// diskUsage sums the lengths and the allocated blocks of the files under dir, in MB.
func diskUsage(dir string) (length, allocated float64) {
	check(filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if os.IsNotExist(err) { // the server has just removed it
			return nil
		}
		if err == nil && info.Mode().IsRegular() {
			length += float64(info.Size()) / 1e6
			allocated += float64(info.Sys().(*syscall.Stat_t).Blocks) * 512 / 1e6
		}
		return err
	}))
	return length, allocated
}
