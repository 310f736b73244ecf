package engine

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// memoryFile returns an in-memory file, which is freed once every process has closed it.
func memoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// sealedFile returns an in-memory file with the given contents, which not even the agent's shell can modify.
func sealedFile(name string, data []byte) (*os.File, error) {
	file, err := memoryFile(name)
	if err != nil {
		return nil, err
	}
	if _, err = file.Write(data); err == nil {
		_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SEAL|unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
