package agentstream_test

import (
	"context"
	"fmt"
	"log"

	"github.com/subgate/subgate/agentstream"
)

func ExampleClient_Stream() {
	gateway, stop := startGateway() // Yours is at agentstream.DefaultURL.
	defer stop()

	client := &agentstream.Client{URL: gateway.URL, Owner: gateway.Owner()}
	defer client.Close()
	request := &agentstream.Request{Stream: true}
	for _, question := range []string{"Hello", "Once more"} {
		request.Messages = append(request.Messages, agentstream.UserText(question))

		var answer agentstream.Answer
		for event, err := range client.Stream(context.Background(), request) {
			if err != nil {
				log.Panic(err)
			}
			answer.Add(event)
			switch event := event.(type) {
			case agentstream.Text:
				fmt.Print(event.Text)
			case agentstream.Done:
				fmt.Printf(" (%s engine)\n", event.Engine)
			}
		}
		request.Messages = append(request.Messages, agentstream.AssistantText(answer.Text()))
	}
	// Output:
	// re: Hello (spare engine)
	// re: Once more (live engine)
}
