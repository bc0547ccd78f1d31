package etcd

import (
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// The numbers of fields in the EncryptedObject of KMS v2. Its generated type would link k8s.io/apiserver into the engine.
const (
	keyIDField       protowire.Number = 2
	annotationsField protowire.Number = 4
	// mapKeyField is in an entry of a map, such as the annotations.
	mapKeyField protowire.Number = 1
)

// kmsKeyID returns the key ID in an EncryptedObject, or "" if the server could not decode that.
func kmsKeyID(encryptedObject []byte) string {
	var keyID []byte
	valid := visitByteFields(encryptedObject, func(number protowire.Number, value []byte) bool {
		switch number {
		case keyIDField:
			keyID = value
			return utf8.Valid(value)
		case annotationsField:
			return isValidAnnotation(value)
		}
		return true
	})
	if !valid {
		return ""
	}
	return string(keyID)
}

func isValidAnnotation(entry []byte) bool {
	return visitByteFields(entry, func(number protowire.Number, value []byte) bool {
		return number != mapKeyField || utf8.Valid(value)
	})
}

// visitByteFields reports whether a protobuf message is well-formed, and isValid takes each of its length-delimited fields.
func visitByteFields(message []byte, isValid func(protowire.Number, []byte) bool) bool {
	for len(message) > 0 {
		number, wireType, fieldLength := protowire.ConsumeField(message)
		if fieldLength < 0 || !number.IsValid() {
			return false
		}
		if wireType == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagLength:])
			if !isValid(number, value) {
				return false
			}
		}
		message = message[fieldLength:]
	}
	return true
}
