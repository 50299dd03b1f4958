name: chasing
tools:
  - name: draft
    description: Has a mail written from your notes.
    agent: writer

  - name: wait
    sleep: {max: 7d}

  # Stands in for a mail service: it adds a line to state/work/mail.txt.
  - name: send_mail
    description: Sends a mail to the customer.
    parameters:
      type: object
      properties:
        text: {type: string}
      required: [text]
    command:
      program: /bin/sh
      args: [-c, 'printf "To %s: %s\n" "$1" "$2" >> mail.txt', sh, "{{ run.payload.email }}", "{{ text }}"]
