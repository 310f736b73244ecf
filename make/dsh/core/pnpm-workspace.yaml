# The core declares peers that are not published at its version. It runs without them.
autoInstallPeers: false
