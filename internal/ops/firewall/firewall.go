// Package firewall restricts a loopback TCP port to a list of local users.
//
// The rule lives in an nftables table that has the flag "owner". Such a table lasts as long as the
// netlink socket that created it, and no other process can change it. It therefore survives the
// "flush ruleset" with which the machine's own firewall reloads, and never outlives its process.
package firewall

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/peer"
)

const (
	// tableName ends in a space on purpose. Operators save their firewall with `nft list ruleset`, which
	// includes this table. Loading a table that another process owns would fail the whole load, and leave the
	// machine with no firewall. nft prints names without quotes, so the saved copy reads back as a different
	// table, which belongs to the nft that loads it and disappears when that exits.
	tableName = "subgate_page_%d "

	// flagOwner is NFT_TABLE_F_OWNER, which Linux has had since 5.12.
	flagOwner = 0x2

	// These are offsets into a TCP header, and two of the bits in its flags.
	offsetPort, offsetFlags = 2, 13
	flagSYN, flagACK        = 0x02, 0x10
)

// Check returns an error unless this process could call [Restrict].
func Check() error {
	conn, _, err := createTable(0)
	if err != nil {
		return err
	}
	return conn.CloseLasting()
}

// Restrict resets each new connection to a local port, over IPv4 or IPv6, unless one of the users makes it.
// The rule is in force when Restrict returns, and until the result is closed or the process exits.
func Restrict(port int, users []peer.User) (io.Closer, error) {
	conn, table, err := createTable(port)
	if err != nil {
		return nil, err
	}
	addRule := func(chain *nftables.Chain, parts ...[]expr.Any) {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(parts...)})
	}
	isTCP := metaIs(expr.MetaKeyL4PROTO, []byte{unix.IPPROTO_TCP})

	page := conn.AddChain(&nftables.Chain{Table: table, Name: "page"})
	for _, user := range users {
		addRule(page, metaIs(expr.MetaKeySKUID, binaryutil.NativeEndian.PutUint32(uint32(user))), []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}})
	}
	addRule(page, isTCP, []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})

	output := conn.AddChain(&nftables.Chain{
		Table: table, Name: "output", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityFilter,
	})
	addRule(output, metaIs(expr.MetaKeyOIFTYPE, binaryutil.NativeEndian.PutUint16(unix.ARPHRD_LOOPBACK)), isTCP, []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offsetPort, Len: 2},
		&expr.Cmp{Register: 1, Data: binaryutil.BigEndian.PutUint16(uint16(port))},
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offsetFlags, Len: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{flagSYN | flagACK}, Xor: []byte{0}},
		&expr.Cmp{Register: 1, Data: []byte{flagSYN}},
		&expr.Verdict{Kind: expr.VerdictJump, Chain: page.Name},
	})
	if err := conn.Flush(); err != nil {
		return nil, errors.Join(fmt.Errorf("load the firewall rule for port %d: %w", port, err), conn.CloseLasting())
	}
	return restriction{conn}, nil
}

type restriction struct{ conn *nftables.Conn }

func (r restriction) Close() error { return r.conn.CloseLasting() }

func metaIs(key expr.MetaKey, value []byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Register: 1, Data: value}}
}

// createTable returns a connection that owns a new, empty table.
func createTable(port int) (*nftables.Conn, *nftables.Table, error) {
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: fmt.Sprintf(tableName, port)}
	// The library ignores a table's flags, so this one request is sent directly on its socket.
	conn, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *netlink.Conn) error {
		attributes, _ := netlink.MarshalAttributes([]netlink.Attribute{ // Only an oversized attribute can fail.
			{Type: unix.NFTA_TABLE_NAME, Data: []byte(table.Name + "\x00")},
			{Type: unix.NFTA_TABLE_FLAGS, Data: binaryutil.BigEndian.PutUint32(flagOwner)},
		})
		batch := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}
		_, err := socket.SendMessages([]netlink.Message{
			{Header: netlink.Header{Type: unix.NFNL_MSG_BATCH_BEGIN, Flags: netlink.Request}, Data: batch},
			{
				Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_NEWTABLE, Flags: netlink.Request | netlink.Acknowledge | netlink.Excl},
				Data:   append([]byte{byte(table.Family), unix.NFNETLINK_V0, 0, 0}, attributes...),
			},
			{Header: netlink.Header{Type: unix.NFNL_MSG_BATCH_END, Flags: netlink.Request}, Data: batch},
		})
		if err == nil {
			_, err = socket.Receive()
		}
		return err
	}))
	if err != nil {
		return nil, nil, fmt.Errorf("create an nftables table: %w", err)
	}
	return conn, table, nil
}
